// The squared distance between two rows, or with INNER their dot product. Each group of eight lanes
// compares its own pair, and the whole warp must call this together.
__device__ __forceinline__ real compare_rows(const real* own, const real* other, int d) {
  real sums[4] = {};
#pragma unroll 4
  for (int column = threadIdx.x % 8 * 4; column < d; column += 32) {
    real a[4], b[4];
    load_values(a, own, column, d);
    load_values(b, other, column, d);
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i] += INNER ? a[i] * b[i] : (a[i] - b[i]) * (a[i] - b[i]);
  }
  return lane_sum<1, 8>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}
