// The layout that panels and query tiles share: [16 bytes of columns][TILE rows]. Any range of columns
// is then contiguous, and so is each 8-row matrix that the tensor cores read. Values are fp16, or
// with FP8 e4m3, whose rounding is small beside the error of a product quantizer.
#if FP8
typedef u8 narrow;
#else
typedef half narrow;
#endif
constexpr int GROUP = 16 / sizeof(narrow);

// A list's residuals are stored times PANEL_SCALE / radius, near the top of the type's range.
constexpr float PANEL_SCALE = FP8 ? 256 : 8192;

__device__ __forceinline__ void store_eight(narrow* tile, int row, int column, const float (&v)[8]) {
  narrow* to = tile + (column / GROUP * TILE + row) * GROUP + column % GROUP;
#if FP8
  __align__(8) unsigned short pairs[4];
#pragma unroll
  for (int i = 0; i < 4; i++)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(v[2 * i + 1]), "f"(v[2 * i]));
  *(uint2*)to = *(uint2*)pairs;
#else
  __align__(16) half2 pairs[4];
#pragma unroll
  for (int i = 0; i < 4; i++) pairs[i] = __floats2half2_rn(v[2 * i], v[2 * i + 1]);
  *(uint4*)to = *(uint4*)pairs;
#endif
}
