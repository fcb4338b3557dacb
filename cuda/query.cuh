// Prepares a query for the scan of one list. The list's centre is subtracted in full precision, and
// the result is scaled and then rounded to fp16 or fp8 (the `narrow` type).
//
// Let u = query - centre and r = row - centre. The tensor cores give acc, which is proportional to
// -u.r. Each row also has a bias, (|r| / radius)^2. The `raw` value acc + weight * bias puts a
// list's rows in the same order as their scores, so the inner loop computes nothing else. Every
// term is a ratio of lengths, so it cannot overflow at any scale. scan.cu derives the two SLACKs.

// A query whose |u| equals the list's radius is scaled to this length, which is in the middle of
// the range of both fp16 and fp8.
constexpr float QUERY_SCALE = 64;
// A scaled query whose length is outside this range is scaled again, to suit the narrow type.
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

  // The limit is rounded upwards. That is safe, because the keys are compared exactly afterwards.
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

// A warp has 16 queries, and each group of four lanes shares two of them, r and r + 8. A lane keeps
// the totals of one of the two, which is its own row.
__device__ __forceinline__ int own_row() { return (threadIdx.x >> 5) * 16 + lane_id() % 2 * 8 + lane_id() / 4; }

// Writes the warp's scaled queries into `tile`, and returns the moments of the lane's own row. All
// the loads of a round are issued before any is used, so that their latencies overlap.
__device__ __forceinline__ Moments narrow_rows(const Wave& wave, int row, const real* centre, real scale, narrow* tile) {
  constexpr int ROUND = WIDTH * sizeof(real) < 512 ? WIDTH : 512 / sizeof(real), STEPS = ROUND / 16;
  const int start = threadIdx.x % 4 * 4, d = wave.d;
  const real* rows[2] = {wave.queries + __shfl_sync(WARP, row, 0, 4) * wave.stride + start,
                         wave.queries + __shfl_sync(WARP, row, 1, 4) * wave.stride + start};
  const real scales[2] = {__shfl_sync(WARP, scale, 0, 4), __shfl_sync(WARP, scale, 1, 4)};
  centre += start, tile += place_of((threadIdx.x >> 5) * 16 + lane_id() / 4, start);
  Moments sums[2] = {};
#pragma unroll 1
  for (int first = 0; first < WIDTH; first += ROUND, rows[0] += ROUND, rows[1] += ROUND, centre += ROUND, tile += ROUND * TILE) {
    auto load = [&](real (&four)[4], const real* from, int step) {
      // Padding is under 32 columns, so earlier columns need no bounds check.
      const bool whole = ROUND == WIDTH && 16 * step < WIDTH - 32;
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

// Writes the lane's query, which is `row` of the matrix, into `tile` and `tile_queries`. With
// `lower`, each score is reduced by the most that rounding can add, so it is a lower bound.
__device__ __forceinline__ void load_query(const Wave& wave, int query, int row, u64 bound, const real* centre,
                                              real radius, bool lower, narrow* tile, ScaledQuery* tile_queries) {
  for (int column = threadIdx.x * 8; column < wave.d; column += 8 * THREADS)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(centre + column));

  // The list's radius is nearly always a good enough scale, which saves measuring the query.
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
    // The product's error is at most coarse * |u| |r|. For a query within the list's radius,
    // |u| |r| <= (|u|^2 + |r|^2) / 2 is used. For any other query, |u| |r| <= |u| * radius is used.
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
