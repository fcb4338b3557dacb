// Turns "the lists that each query probes" into "the queries that visit each list", in work items
// of TILE queries. A bucket is one list in one wave; wave w holds the probe columns below growth^w.
// The order within a bucket follows the atomics, but no score depends on it.
#include "common.cuh"

// Runs twice: first to count each bucket, then, given `item_starts`, to fill the items.
// A warp takes one column of 32 adjacent queries, which mostly agree and so can share an atomic.
KERNEL invert(const int* probes, i64 queries, i64 columns, i64 lists, i64 growth, int* sizes,
              const i64* item_starts, int* item_lists, int* visitors) {
  const i64 query = (i64)blockIdx.x * 32 + lane_id();
  i64 wave = 0, wave_end = 1;
  for (int column = blockIdx.y * 8 + (threadIdx.x >> 5); column < columns; column += gridDim.y * 8) {
    while (column >= wave_end) wave++, wave_end *= growth;
    const int list = query < queries ? probes[query * columns + column] : -1;
    const bool valid = list >= 0 && list < lists;
    const u32 peers = __match_any_sync(WARP, list);
    const int leader = __ffs(peers) - 1;
    const i64 bucket = wave * lists + list;
    int slot = valid && lane_id() == leader ? atomicAdd(sizes + bucket, __popc(peers)) : 0;
    if (!item_starts) continue;
    slot = __shfl_sync(WARP, slot, leader) + __popc(peers & lanes_below());
    if (!valid) continue;
    visitors[item_starts[bucket] * TILE + slot] = query;
    if (slot % TILE == 0) item_lists[item_starts[bucket] + slot / TILE] = list;
  }
}
