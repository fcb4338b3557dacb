// Computes the exact distances to each query's candidates, and keeps the k nearest. One warp
// handles each query, and eight lanes share a candidate. Ids have the type ID, and their range is
// checked in that type before any row is read. INNER and UNIT_ROWS are the fields of `Metric` in
// data/metrics.py.
#include "common.cuh"
#include "compare.cuh"
#include "faint.cuh"
#include "select.cuh"

KERNEL refine(const real* queries, const int* query_rows, i64 query_count, const real* base, i64 n, i64 d,
              const ID* candidates, i64 columns, i64 k, bool skip_own, int* ids, float* distances, int* late) {
  extern __shared__ u64 all_keys[];
  const i64 query = warp_index();
  if (query >= query_count) return;
  const int lane = lane_id(), own_row = query_rows[query], count = columns;
  const real* own = queries + own_row * d;
  u64* keys = all_keys + (threadIdx.x >> 5) * count;

  for (int column = lane; column < count; column += 32) {
    const ID id = candidates[query * columns + column];
    const bool usable = id >= 0 && id < n && !(skip_own && id == own_row);
    keys[column] = usable ? (u64)id << 1 | (4 * column >= 3 * count) : NO_KEY;
  }
  __syncwarp();
  for (int first = 0; first < count; first += 4) {
    const int column = first + lane / 8;
    const u64 tag = column < count ? keys[column] : NO_KEY;
    if (__all_sync(WARP, tag == NO_KEY)) continue;
    const real* other = tag == NO_KEY ? own : base + (tag >> 1) * d;
    const real sum = compare_rows(own, other, d);
    float distance = INNER ? -sum : UNIT_ROWS ? sum / 2 : sqrt(sum);
    if (!UNIT_ROWS && tag != NO_KEY && abs(sum) < FAINT)
      distance = faint_score<8>(own, other, d, INNER);
    __syncwarp();
    if (tag != NO_KEY && lane % 8 == 0) keys[column] = make_key(distance, tag);
  }
  sort_keys(keys, count);

  int written = 0, late_count = 0;
  for (int first = 0; first < count && written < k; first += 32) {
    const int at = first + lane;
    const u64 key = at < count ? keys[at] : NO_KEY;
    const bool fresh = key != NO_KEY && (at == 0 || keys[at - 1] >> 1 != key >> 1);
    const u32 writing = __ballot_sync(WARP, fresh);
    const int slot = written + __popc(writing & lanes_below());
    if (fresh && slot < k) {
      ids[query * k + slot] = (u32)key >> 1, distances[query * k + slot] = key_score(key);
      late_count += key & 1;
    }
    written += __popc(writing);
  }
  for (int slot = written + lane; slot < k; slot += 32) ids[query * k + slot] = -1, distances[query * k + slot] = INF;
  late_count = __reduce_add_sync(WARP, late_count);
  if (lane == 0) late[query] = late_count;
}
