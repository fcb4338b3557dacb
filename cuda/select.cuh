// Selection and sorting of 64-bit keys by one warp.

// The smallest word in [low, high] for which `admitted(word)`, summed over the lanes, reaches
// `wanted`, or any word for which it is just that. Leaves the sum in `total`.
template <class Count>
__device__ __forceinline__ u32 bisect(u32 low, u32 high, int wanted, int& total, Count admitted) {
  while (true) {
    const u32 middle = low + (high - low) / 2;
    total = __reduce_add_sync(WARP, admitted(middle));
    if (total == wanted || low == high) return middle;
    if (total > wanted) high = middle; else low = middle + 1;
  }
}

// Bisects on the keys' scores, which it holds in registers, PER_LANE each.
template <int PER_LANE>
__device__ __forceinline__ u32 score_cut(const u64* keys, int count, int keep, int& total) {
  u32 scores[PER_LANE], least = ~0u, most = 0;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    const bool present = i * 32 + lane_id() < count;
    scores[i] = present ? keys[i * 32 + lane_id()] >> 32 : ~0u;
    least = min(least, scores[i]), most = max(most, present ? scores[i] : 0);
  }
  return bisect(__reduce_min_sync(WARP, least), __reduce_max_sync(WARP, most), keep, total, [&](u32 word) {
    int admitted = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) admitted += scores[i] <= word;
    return admitted;
  });
}

// Moves the `keep` smallest of `count` distinct keys to the front and returns the largest of them.
__device__ __forceinline__ u64 keep_smallest(u64* keys, int count, int keep) {
  auto count_up_to = [&](u64 cut) {
    int admitted = 0;
    for (int i = lane_id(); i < count; i += 32) admitted += keys[i] <= cut;
    return admitted;
  };
  int total;
  const u64 top = (u64)(count <= 128    ? score_cut<4>(keys, count, keep, total)
                        : count <= 256  ? score_cut<8>(keys, count, keep, total)
                        : count <= 512  ? score_cut<16>(keys, count, keep, total)
                        : count <= 1024 ? score_cut<32>(keys, count, keep, total)
                        : bisect(0, ~0u, keep, total, [&](u32 word) { return count_up_to((u64)word << 32 | ~0u); })) << 32;
  const u64 cut = top | (total == keep ? ~0u : bisect(0, ~0u, keep, total, [&](u32 tag) { return count_up_to(top | tag); }));

  u64 largest = 0;
  for (int first = 0, kept = 0; first < count; first += 128) {
    u64 held[4];
#pragma unroll
    for (int i = 0; i < 4; i++) held[i] = first + i * 32 + lane_id() < count ? keys[first + i * 32 + lane_id()] : NO_KEY;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const u32 chosen = __ballot_sync(WARP, held[i] <= cut);
      if (held[i] <= cut) keys[kept + __popc(chosen & lanes_below())] = held[i], largest = max(largest, held[i]);
      kept += __popc(chosen);
    }
  }
  __syncwarp();
  return lane_max<1, 32>(largest);
}

// A bitonic network whose comparisons all point the same way, so any count works without padding.
__device__ __forceinline__ void sort_keys(u64* keys, int count) {
  __syncwarp();
  for (int run = 1; run < count; run *= 2) {
    for (int gap = run; gap; gap /= 2) {
      for (int pair = lane_id();; pair += 32) {
        const int low = pair + (pair & -gap), high = low ^ (gap == run ? 2 * run - 1 : gap);
        if (low >= count) break;
        if (high >= count) continue;
        const u64 first = keys[low], second = keys[high];
        if (first > second) keys[low] = second, keys[high] = first;
      }
      __syncwarp();
    }
  }
}

// Sorts in `spare`, a warp's STAGED keys of shared memory, where they fit. Returns the sorted keys.
constexpr int STAGED = 512;
__device__ __forceinline__ const u64* sorted_keys(u64* keys, int count, u64* spare) {
  if (count > STAGED) return sort_keys(keys, count), keys;
  for (int i = lane_id(); i < count; i += 32) spare[i] = keys[i];
  return sort_keys(spare, count), spare;
}
