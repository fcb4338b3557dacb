// Pruning by distance (see `Backend.prune_by_distance`). One warp handles each row. Its candidates
// come from refine.cu, so they are valid, distinct and sorted, and any padding of -1 comes last.
constexpr bool INNER = false;

#include "common.cuh"
#include "compare.cuh"

// Writes at most `most` candidates that are not occluded to `kept`, and returns their number.
__device__ __forceinline__ int keep_unoccluded(const real* x, i64 d, const real* own, const int* candidates, int columns,
                                               double slack, int most, int* kept) {
  int count = 0;
  for (int column = 0; column < columns && count < most && candidates[column] >= 0; column++) {
    const real* candidate = x + candidates[column] * d;
    const real square = compare_rows(candidate, own, d);
    bool occluded = false;
    for (int first = 0; first < count && !occluded; first += 4) {
      const real* nearer = x + kept[min(first + lane_id() / 8, count - 1)] * d;
      occluded = __any_sync(WARP, slack * compare_rows(candidate, nearer, d) < square);
    }
    if (occluded) continue;
    if (lane_id() == 0) kept[count] = candidates[column];
    count++;
    __syncwarp();
  }
  return count;
}

KERNEL prune_by_distance(const real* x, i64 d, const int* rows, const int* candidates, i64 row_count, i64 columns,
                         i64 degree, double slack, bool sparse, int* kept, float* least) {
  const i64 at = warp_index();
  if (at >= row_count) return;
  const real* own = x + rows[at] * d;
  candidates += at * columns, kept += at * degree;
  const int most = sparse ? keep_unoccluded(x, d, own, candidates, columns, 1, degree, kept) : degree;
  const int count = keep_unoccluded(x, d, own, candidates, columns, slack, most, kept);
  for (int column = count + lane_id(); column < degree; column += 32) kept[column] = -1;
  const float nearest = candidates[0] < 0 ? INF : compare_rows(own, x + candidates[0] * d, d);
  if (lane_id() == 0) least[at] = nearest;
}
