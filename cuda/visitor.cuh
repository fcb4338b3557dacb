// A query as one list sees it: centred on the list in full precision, then scaled and narrowed.
//
// With u the centred query and r a residual, the tensor cores give acc ~ -u.r, and the panel holds
// bias = (|r| / radius)^2. The `raw` value acc + weight * bias orders a list's rows as their scores
// do, so the inner loop needs nothing else. Every term is a ratio, which no scale can overflow.

constexpr float QUERY_SCALE = 64;
// The range, in radii, of a query's largest value within which that scale suits the narrow type.
constexpr float LEAST_PEAK = FP8 ? 0x1p-7f : 0x1p-10f, MOST_PEAK = FP8 ? 7 : 512;
// Twice fp16's rounding error, and a margin for the tensor cores' sums and for flushed values.
constexpr float FP16_SLACK = 1.25f * 0x1p-10f;
constexpr float FP32_SLACK = 0x1p-21f;

struct Visitor {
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
  real peak, squares, dot, dot_size;  // all but the peak in scaled units
};

// Four lanes share a row, and each holds two rows, to keep many loads in flight.
__device__ __forceinline__ void narrow_rows(const real* (&rows)[2], const real* centre, int d, int width,
                                            const real (&spans)[2], narrow* tile, Moments (&sums)[2]) {
  const real scales[2] = {-QUERY_SCALE / spans[0], -QUERY_SCALE / spans[1]};
  const int first_row = (threadIdx.x >> 5) * 16 + (lane_id() & 7);
  sums[0] = sums[1] = {};
  for (int start = lane_id() >> 3 << 3; start < width; start += CHUNK) {
    real values[CHUNK / 32][2][8];
#pragma unroll
    for (int i = 0; i < CHUNK / 16; i++) load_values(values[i / 2][i % 2], rows[i % 2], start + i / 2 * 32, d);
#pragma unroll
    for (int step = 0; step < CHUNK / 32; step++) {
      real middle[8];
      load_values(middle, centre, start + step * 32, d);
#pragma unroll
      for (int h = 0; h < 2; h++) {
        float eight[8];
        real squares = 0;
#pragma unroll
        for (int i = 0; i < 8; i++) {
          const real centred = values[step][h][i] - (INNER ? 0 : middle[i]), scaled = centred * scales[h];
          sums[h].peak = max(sums[h].peak, abs(centred));
          squares += scaled * scaled;
          if (INNER) sums[h].dot += scaled * middle[i], sums[h].dot_size += abs(scaled * middle[i]);
          eight[i] = scaled;
        }
        sums[h].squares += squares;
        store_eight(tile, first_row + 8 * h, start + step * 32, eight);
      }
    }
  }
}

// Writes the warp's 16 queries of `item` into `tile` and `visitors`. With `lower`, the scores are
// lowered by all that rounding can add to them.
__device__ __forceinline__ void admit_visitors(const Wave& wave, i64 item, const real* centre, real radius,
                                               int width, bool lower, narrow* tile, Visitor* visitors) {
  const int first_row = (threadIdx.x >> 5) * 16 + (lane_id() & 7);
  for (int column = threadIdx.x * 8; column < wave.d; column += 8 * THREADS)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(centre + column));
  const int queries[2] = {wave.visitor(item, first_row), wave.visitor(item, first_row + 8)};
  const real* rows[2] = {wave.vector(queries[0]), wave.vector(queries[1])};
  const int mine = lane_id() >> 3 & 1, query = mine ? queries[1] : queries[0];
  const u64 bound = MODE == FILTER && query >= 0 ? wave.bounds[query] : NO_KEY;

  // The list's radius nearly always serves as the query's scale, which saves a pass to measure it.
  real spans[2] = {radius, radius};
  Moments sums[2];
  for (bool measured = false;; measured = true) {
    narrow_rows(rows, centre, wave.d, width, spans, tile, sums);
    if (measured) break;
    bool again = false;
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const real peak = lane_max<8, 32>(sums[h].peak);
      if (peak > MOST_PEAK * radius || peak < LEAST_PEAK * radius)
        again = true, spans[h] = max(max(peak, radius * (real)0x1p-40), (real)SMALLEST_RADIUS);
    }
    if (!__any_sync(WARP, again)) break;
  }
#pragma unroll
  for (int h = 0; h < 2; h++) {
    sums[h].squares = lane_sum<8, 32>(sums[h].squares);
    if (INNER) sums[h].dot = lane_sum<8, 32>(sums[h].dot), sums[h].dot_size = lane_sum<8, 32>(sums[h].dot_size);
  }
  if (lane_id() >= 16) return;

  const Moments sum = mine ? sums[1] : sums[0];
  const real step = (mine ? spans[1] : spans[0]) / QUERY_SCALE, length = sqrt(sum.squares) * step;
  const float coarse = lower ? FP16_SLACK : 0, fine = lower ? FP32_SLACK : 0;
  Visitor visitor = {bound, query};
  if (INNER) {
    visitor.gain = fmaxf(step * radius / PANEL_SCALE, 0x1p-126f);
    visitor.offset = (sum.dot - fine * sum.dot_size) * step - coarse * length * radius;
  } else {
    const real unit = max(length, radius);
    const float own = length / unit, theirs = radius / unit, steps = step / unit;
    // The product errs by at most coarse * |u| |r|: bound that by the squares for a query within
    // the list's radius, and by |u| * radius for one far outside it.
    const bool inside = length <= radius;
    visitor.unit = min(max(unit, (real)0x1p-126), (real)0x1p127 * (2 - (real)0x1p-23));
    visitor.gain = fmaxf(2 * steps * theirs / PANEL_SCALE, 0x1p-100f);
    visitor.weight = (inside ? 1 - coarse : 1) * theirs * theirs / visitor.gain;
    visitor.offset = inside ? (1 - coarse) * own * own : 1 - fine - 2 * coarse * theirs;
  }
  visitor.set_limit();
  if (query < 0) visitor.limit = -INF;
  visitors[first_row + 8 * mine] = visitor;
}
