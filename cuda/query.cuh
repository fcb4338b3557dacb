// A query as one list sees it: centred on the list in full precision, then scaled and narrowed.
//
// The tensor cores give acc, which is proportional to -u.r, and each row has a bias, (|r| / radius)^2.
// The `raw` value acc + weight * bias orders a list's rows as their scores do, so the inner loop needs
// nothing else. Every term is a ratio, which no scale can overflow. scan.cu derives the two slacks.

// A query as long as the list's radius is scaled to this length, which is mid-range for both types.
constexpr float QUERY_SCALE = 64;
// The range of a scaled query's length that suits the narrow type.
constexpr float SHORTEST = FP8 ? 4 : 0x1p-4f, LONGEST = FP8 ? 448 : 32768;
// Twice fp16's rounding error, and a margin for the tensor cores' sums and for flushed values.
constexpr float FP16_SLACK = 1.25f * 0x1p-10f;
constexpr float FP32_SLACK = 0x1p-21f;

struct ScaledQuery {
  u64 bound;
  int query;
  float weight, limit;  // a raw value can beat the query's bound only if it is below `limit`
  float unit, offset, gain;

  __device__ __forceinline__ float score(float raw) const {
    float value = fmaf(raw, gain, offset);
    if (INNER) return value;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(fmaxf(value, 0)));
    return unit * value;
  }

  // Errs on the high side: keys are compared exactly afterwards.
  __device__ __forceinline__ void set_limit() {
    float most = key_score(bound);
    if (!INNER) most = (most + 0x1p-125f) / unit, most *= most;
    limit = (most + fabsf(most) * 0x1p-19f + 0x1p-125f - offset) / gain;
    limit = limit * (limit > 0 ? 1 + 0x1p-20f : 1 - 0x1p-20f) + 0x1p-100f;
  }
};

struct Moments {
  real squares, dot, dot_size;  // in scaled units
};

// Four lanes share rows r and r + 8 of their warp's 16. A lane answers for one of the two.
__device__ __forceinline__ int own_row() { return (threadIdx.x >> 5) * 16 + lane_id() % 2 * 8 + lane_id() / 4; }

// Returns the moments of the lane's own row. All of a round's loads are in flight together.
__device__ __forceinline__ Moments narrow_rows(const Wave& wave, int row, const real* centre, real scale, narrow* tile) {
  constexpr int ROUND = WIDTH * sizeof(real) < 512 ? WIDTH : 512 / sizeof(real), STEPS = ROUND / 16;
  const int start = threadIdx.x % 4 * 4, d = wave.d;
  const real* rows[2] = {wave.queries + (i64)__shfl_sync(WARP, row, 0, 4) * d + start,
                         wave.queries + (i64)__shfl_sync(WARP, row, 1, 4) * d + start};
  const real scales[2] = {__shfl_sync(WARP, scale, 0, 4), __shfl_sync(WARP, scale, 1, 4)};
  centre += start, tile += place_of((threadIdx.x >> 5) * 16 + lane_id() / 4, start);
  Moments sums[2] = {};
#pragma unroll 1
  for (int first = 0; first < WIDTH; first += ROUND, rows[0] += ROUND, rows[1] += ROUND, centre += ROUND, tile += ROUND * TILE) {
    auto load = [&](real (&four)[4], const real* from, int step) {
      const bool whole = ROUND == WIDTH && 16 * step < WIDTH - 32;  // the padding is under 32 columns
      load_values(four, from, 16 * step, whole ? WIDTH : d - start - first);
    };
    real values[STEPS][2][4];
#pragma unroll
    for (int i = 0; i < 2 * STEPS; i++) load(values[i / 2][i % 2], rows[i % 2], i / 2);
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      real middle[4];
      load(middle, centre, step);
#pragma unroll
      for (int h = 0; h < 2; h++) {
        float four[4];
        real squares = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const real scaled = (values[step][h][i] - (INNER ? 0 : middle[i])) * scales[h];
          squares += scaled * scaled;
          if (INNER) sums[h].dot += scaled * middle[i], sums[h].dot_size += abs(scaled * middle[i]);
          four[i] = scaled;
        }
        sums[h].squares += squares;
        if (WIDTH % ROUND == 0 || first + step * 16 < WIDTH) store_four(tile + step * 16 * TILE + place_of(8 * h, 0), four);
      }
    }
  }
  auto total = [&](real Moments::*part) {
    const bool odd = lane_id() % 2;
    const real own = odd ? sums[1].*part : sums[0].*part, other = odd ? sums[0].*part : sums[1].*part;
    return lane_sum<2, 4>(own + __shfl_xor_sync(WARP, other, 1));
  };
  return {total(&Moments::squares), INNER ? total(&Moments::dot) : 0, INNER ? total(&Moments::dot_size) : 0};
}

// Writes the lane's query, which is `row` of the matrix, into `tile` and `tile_queries`. With `lower`, the
// scores are lowered by all that rounding can add to them.
__device__ __forceinline__ void load_query(const Wave& wave, int query, int row, u64 bound, const real* centre,
                                              real radius, bool lower, narrow* tile, ScaledQuery* tile_queries) {
  for (int column = threadIdx.x * 8; column < wave.d; column += 8 * THREADS)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(centre + column));

  // The list's radius nearly always serves as the query's scale, which saves a pass to measure it.
  real span = radius, scaled_length;
  Moments sum;
  for (bool again = true; again;) {
    sum = narrow_rows(wave, row, centre, -QUERY_SCALE / span, tile);
    scaled_length = sqrt(sum.squares);
    const real tried = span;
    if (query >= 0 && (scaled_length > LONGEST || scaled_length < SHORTEST)) {
      span *= min(scaled_length / QUERY_SCALE, (real)0x1p50);  // the squares may have overflowed
      span = max(max(span, radius * (real)0x1p-40), (real)SMALLEST_RADIUS);
    }
    again = __any_sync(WARP, span != tried);
  }

  const real step = span / QUERY_SCALE, length = scaled_length * step;
  const float coarse = lower ? FP16_SLACK : 0, fine = lower ? FP32_SLACK : 0;
  ScaledQuery scaled = {bound, query};
  if (INNER) {
    scaled.gain = fmaxf(step * radius / RESIDUAL_SCALE, 0x1p-126f);
    scaled.offset = (sum.dot - fine * sum.dot_size) * step - coarse * length * radius;
  } else {
    const real unit = max(length, radius);
    const float own = length / unit, theirs = radius / unit, steps = step / unit;
    // The product errs by at most coarse * |u| |r|: bound that by the squares for a query within
    // the list's radius, and by |u| * radius for one far outside it.
    const bool inside = length <= radius;
    scaled.unit = min(max(unit, (real)0x1p-126), (real)0x1p127 * (2 - (real)0x1p-23));
    scaled.gain = fmaxf(2 * steps * theirs / RESIDUAL_SCALE, 0x1p-100f);
    scaled.weight = (inside ? 1 - coarse : 1) * theirs * theirs / scaled.gain;
    scaled.offset = inside ? (1 - coarse) * own * own : 1 - fine - 2 * coarse * theirs;
  }
  scaled.set_limit();
  if (query < 0) scaled.limit = -INF;
  if (lane_id() % 4 < 2) tile_queries[own_row()] = scaled;
}
