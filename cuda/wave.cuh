// The arguments that both scan kernels receive for one wave. A wave is one launch, which covers
// some columns of the table of probes. It consists of work items, each of which is one list and up
// to TILE queries that probe it. backends/gpu/waves.py passes the fields in the order below.

// What a scan does with the scores:
// - NEAREST keeps each query's best row.
// - FILTER appends the rows that beat the query's bound to the query's buffer.
// - MINIMA prepares that bound. It cuts a list into stretches, splits the rows of each stretch into
//   GROUPS groups, and stores the least score of each group. If `keep` of those minima are at or
//   under some score, then at least `keep` rows are too.
enum { NEAREST, MINIMA, FILTER };
constexpr int GROUPS = 64;

struct Wave {
  const real* queries;
  const int* query_rows;
  const i64* starts;       // each list's first position
  const i64* item_starts;  // each list's first work item; null if there is only one list
  const int* item_lists;
  const int* item_queries;     // TILE queries for each item, padded with -1
  u64* buffers;
  int* counts;
  const u64* bounds;
  u32* ticket;
  i64 query_count, lists, capacity;
  i64 d, stride;           // the columns that are compared, and all the columns of a query
  i64 stretch;             // the length of a stretch for MINIMA, in tiles

  // Lists differ in length, so each block keeps running and draws a new item when it has finished
  // one. Returns -1 if no item is left.
  __device__ int item(u32 number) const {
    const i64 first = item_starts ? item_starts[0] : 0;
    const i64 end = item_starts ? item_starts[lists] : (query_count + TILE - 1) / TILE;
    return first + number < end ? first + number : -1;
  }
  __device__ int first_item() const { return item(blockIdx.x); }
  __device__ u32 draw() const { return atomicAdd(ticket, 1); }
  __device__ int drawn_item(u32 drawn) const { return item(gridDim.x + drawn); }

  __device__ int list_of(int item) const { return item_starts ? item_lists[item] : 0; }
  __device__ int query_at(int item, int row) const {
    const i64 at = (i64)item * TILE + row;
    return item_starts ? item_queries[at] : at < query_count ? at : -1;
  }
  __device__ int row_of(int query) const { return query_rows[max(query, 0)]; }

  // Claims room for GROUPS minima in the query's buffer, for LANES adjacent lanes to share. A
  // minimum takes half the space of a key. Returns null if the buffer is full, which only makes the
  // bound looser.
  template <int LANES>
  __device__ u32* claim_minima(int query) const {
    int slot = lane_id() % LANES == 0 && query >= 0 ? atomicAdd(counts + query, GROUPS) : 0;
    slot = __shfl_sync(WARP, slot, 0, LANES);
    return query >= 0 && slot < 2 * capacity ? (u32*)(buffers + query * capacity) + slot : nullptr;
  }
};
