// What both scan kernels are told about one wave: its work items, and where the candidates go.
// `Wave` in backends/gpu/scan.py has the same fields.
struct Wave {
  const real* queries;
  const int* query_rows;
  const i64* starts;       // each list's first position
  const i64* item_starts;  // of this wave's buckets; null if all queries visit the only list
  const int* item_lists;
  const int* visitors;     // TILE queries an item, or -1
  u64* buffers;
  int* counts;
  const u64* bounds;
  u32* ticket;
  i64 query_count, lists, d, capacity;
  i64 skip, stop;          // the part of each list that the wave covers

  __device__ i64 first_item() const { return item_starts ? item_starts[0] : 0; }
  __device__ i64 end_item() const {
    return item_starts ? item_starts[lists] : (query_count + TILE - 1) / TILE;
  }
  __device__ int list_of(i64 item) const { return item_starts ? item_lists[item] : 0; }
  __device__ int visitor(i64 item, int row) const {
    const i64 at = item * TILE + row;
    return item_starts ? visitors[at] : at < query_count ? at : -1;
  }
  __device__ int span(int list) const { return min(starts[list + 1] - starts[list], stop) - skip; }
  __device__ const real* vector(int query) const { return queries + query_rows[max(query, 0)] * d; }
};

// Blocks stay resident and draw items, since lists differ in length.
template <class Work>
__device__ __forceinline__ void for_each_item(const Wave& wave, Work work) {
  __shared__ u32 drawn[2];
  const i64 first = wave.first_item(), end = wave.end_item();
  i64 item = first + blockIdx.x;
  for (int turn = 0; item < end; turn ^= 1) {
    const u32 next = threadIdx.x == 0 ? atomicAdd(wave.ticket, 1) : 0;
    work(item);
    if (threadIdx.x == 0) drawn[turn] = next;
    __syncthreads();
    item = first + gridDim.x + drawn[turn];
  }
}
