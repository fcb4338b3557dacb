// The fp16 layout that panels and query tiles share: [width / 8][TILE rows][8 columns]. Any range of
// columns is then contiguous, and so is each 8 x 8 matrix that the tensor cores read.

// A list's residuals are stored times PANEL_SCALE / radius, near the top of fp16's range.
constexpr float PANEL_SCALE = 8192;

__device__ __forceinline__ void store_group(half* tile, int row, int column, const float (&v)[8]) {
  half2 pairs[4];
#pragma unroll
  for (int i = 0; i < 4; i++) pairs[i] = __floats2half2_rn(v[2 * i], v[2 * i + 1]);
  *(uint4*)(tile + column * TILE + row * 8) = *(uint4*)pairs;
}
