// The layout that tiles of rows and of queries share: [16 bytes of columns][TILE rows]. Any range of columns
// is then contiguous, and so is each 8-row matrix that the tensor cores read. Values are fp16, or
// with FP8 e4m3, whose rounding is small beside the error of a product quantizer.
#if FP8
typedef u8 narrow;
#else
typedef unsigned short narrow;
#endif
constexpr int GROUP = 16 / sizeof(narrow);

// A list's residuals are stored times RESIDUAL_SCALE / radius, near the top of the type's range.
constexpr float RESIDUAL_SCALE = FP8 ? 256 : 8192;

// Where a value lies in a tile. 16 columns on is 16 * TILE values on, in either type.
__device__ __forceinline__ u32 place_of(u32 row, u32 column) { return (column / GROUP * TILE + row) * GROUP + column % GROUP; }

__device__ __forceinline__ void store_four(narrow* to, const float (&v)[4]) {
#if FP8
  u32 four;
  asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
      "mov.b32 %0, {low, high};}" : "=r"(four) : "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]));
  *(u32*)to = four;
#else
  uint2 four;
  asm("cvt.rn.f16x2.f32 %0, %3, %2; cvt.rn.f16x2.f32 %1, %5, %4;"
      : "=r"(four.x), "=r"(four.y) : "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]));
  *(uint2*)to = four;
#endif
}
