// Keeps each row's edges with the fewest two-hop detours. One block a row, which holds its own ids
// in a hash table of 2^table_bits slots. Ids are of type ID, and are tested at that width.
#include "common.cuh"

constexpr int THREADS = 128, EMPTY = -1;

KERNEL __launch_bounds__(THREADS)
prune(const ID* graph, i64 n, i64 columns, const int* order, i64 table_bits, i64 degree, int* pruned) {
  extern __shared__ int memory[];
  const int width = columns, slots = 1 << table_bits, shift = 32 - table_bits;
  int *table_ids = memory, *table_columns = table_ids + slots, *own = table_columns + slots;
  u32 *detours = (u32*)own + width, *via = detours + width;
  const i64 row = order[blockIdx.x];
  auto checked = [&](ID id) { return id >= 0 && id < n && id != row ? (int)id : EMPTY; };
  auto home = [&](int id) { return id * 2654435761u >> shift; };
  auto column_of = [&](int id) {
    for (u32 slot = home(id);; slot = (slot + 1) & (slots - 1)) {
      const int held = table_ids[slot];
      if (held == EMPTY) return EMPTY;
      if (held == id) return table_columns[slot];
    }
  };

  for (int slot = threadIdx.x; slot < slots; slot += THREADS) table_ids[slot] = EMPTY, table_columns[slot] = width;
  __syncthreads();
  for (int column = threadIdx.x; column < width; column += THREADS) {
    const int id = own[column] = checked(graph[row * width + column]);
    detours[column] = via[column] = 0;
    if (id == EMPTY) continue;
    for (u32 slot = home(id);; slot = (slot + 1) & (slots - 1)) {
      const int held = atomicCAS(table_ids + slot, EMPTY, id);
      if (held != EMPTY && held != id) continue;
      atomicMin(table_columns + slot, column);
      break;
    }
  }
  __syncthreads();
  for (int column = threadIdx.x; column < width; column += THREADS)
    if (own[column] != EMPTY && column_of(own[column]) != column) own[column] = EMPTY;
  __syncthreads();

  // 32 first hops at a time, one bit each, so that an id repeated in a hop's row counts once.
  for (int first = 0; first < width; first += 32) {
    for (int second = lane_id(); second < width; second += 32) {
      const int first_hop = first + (threadIdx.x >> 5) * 8;
      int reached[8];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int hop = first_hop + i < width ? own[first_hop + i] : EMPTY;
        reached[i] = hop == EMPTY ? EMPTY : checked(graph[(i64)hop * width + second]);
      }
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int column = column_of(reached[i]);
        if (column > first_hop + i) atomicOr(via + column, 1u << (first_hop + i - first));
      }
    }
    __syncthreads();
    for (int column = threadIdx.x; column < width; column += THREADS) detours[column] += __popc(via[column]), via[column] = 0;
    __syncthreads();
  }

  u32* keys = via;
  for (int column = threadIdx.x; column < width; column += THREADS)
    keys[column] = (own[column] == EMPTY ? width : detours[column]) * width + column;
  __syncthreads();
  for (int column = threadIdx.x; column < max(width, (int)degree); column += THREADS) {
    int rank = column;
    if (column < width) {
      rank = 0;
      for (int other = 0; other < width; other++) rank += keys[other] < keys[column];
    }
    if (rank < degree) pruned[row * degree + rank] = column < width ? own[column] : EMPTY;
  }
}
