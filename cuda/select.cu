// Cuts each query's buffer of candidates down to its best `keep`. One warp a query.
#include "common.cuh"
#include "select.cuh"

// Before the first wave, where the caller knows a score that no wanted row exceeds. One thread a query.
KERNEL bound_by(const float* ceilings, i64 queries, u64* bounds) {
  if (const i64 query = thread_index(); query < queries) bounds[query] = make_key(ceilings[query], ~0u);
}

// Between waves. A buffer that overflowed still yields a valid bound, but its query is marked,
// and so is the place after the last query.
KERNEL __launch_bounds__(128)
tighten(u64* buffers, int* counts, u64* bounds, bool* overflowed, i64 queries, i64 capacity, i64 keep) {
  const i64 query = warp_index();
  if (query >= queries) return;
  const int count = counts[query];
  if (count <= keep) return;
  const u64 largest = keep_smallest(buffers + query * capacity, min((i64)count, capacity), keep);
  if (lane_id() == 0) {
    counts[query] = keep;
    bounds[query] = largest + 1;
    if (count > capacity) overflowed[query] = overflowed[queries] = true;
  }
}

// After the last wave: sorts the keys and turns their positions into row numbers.
KERNEL __launch_bounds__(128)
unpack(u64* buffers, const int* counts, i64 queries, i64 capacity, i64 keep, const int* members,
       int* ids, float* scores) {
  __shared__ u64 spare[4][STAGED];
  const i64 query = warp_index();
  if (query >= queries) return;
  const int count = counts[query];
  const u64* keys = sorted_keys(buffers + query * capacity, count, spare[threadIdx.x >> 5]);
  for (int i = lane_id(); i < keep; i += 32) {
    ids[query * keep + i] = i < count ? members[(u32)keys[i]] : -1;
    scores[query * keep + i] = i < count ? key_score(keys[i]) : INF;
  }
}

// The same for buffers of one key. One thread a query.
KERNEL unpack_nearest(const u64* buffers, const int* counts, i64 queries, const int* members, int* ids, float* scores) {
  const i64 query = thread_index();
  if (query >= queries) return;
  ids[query] = counts[query] ? members[(u32)buffers[query]] : -1;
  scores[query] = counts[query] ? key_score(buffers[query]) : INF;
}
