// Selection and sorting of 64-bit keys by one warp.

// Moves the `keep` smallest of `count` distinct keys to the front and returns the largest of them.
// It bisects on the keys' value, holding PER_LANE of them in registers (0: rereading memory).
template <int PER_LANE>
__device__ __forceinline__ u64 keep_smallest(u64* keys, int count, int keep) {
  const int lane = lane_id(), steps = PER_LANE ? PER_LANE : (count + 31) / 32;
  auto read = [&](int step) { return step * 32 + lane < count ? keys[step * 32 + lane] : NO_KEY; };
  u64 held[PER_LANE ? PER_LANE : 1];
  u32 least = ~0u, most = 0;
#pragma unroll
  for (int step = 0; step < steps; step++) {
    const u64 key = held[PER_LANE ? step : 0] = read(step);
    least = min(least, (u32)(key >> 32));
    if (key != NO_KEY) most = max(most, (u32)(key >> 32));
  }
  auto key_at = [&](int step) { return PER_LANE ? held[PER_LANE ? step : 0] : read(step); };
  // The smallest word in [low, high] that admits `keep` keys, or any that admits exactly so many.
  int admitted;
  auto bisect = [&](u32 low, u32 high, auto admits) {
    while (true) {
      const u32 middle = low + (high - low) / 2;
      int mine = 0;
#pragma unroll
      for (int step = 0; step < steps; step++) mine += admits(key_at(step), middle);
      admitted = __reduce_add_sync(WARP, mine);
      if (admitted == keep || low == high) return middle;
      if (admitted > keep) high = middle; else low = middle + 1;
    }
  };
  const u64 top = (u64)bisect(__reduce_min_sync(WARP, least), __reduce_max_sync(WARP, most),
                              [](u64 key, u32 word) { return (u32)(key >> 32) <= word; }) << 32;
  const u64 cut = top | (admitted == keep ? ~0u : bisect(0, ~0u, [&](u64 key, u32 word) {
    return key <= (top | word);
  }));

  u64 largest = 0;
  int kept = 0;
#pragma unroll
  for (int step = 0; step < steps; step++) {
    const u64 key = key_at(step);
    const u32 chosen = __ballot_sync(WARP, key <= cut);
    if (key <= cut) keys[kept + __popc(chosen & lanes_below())] = key, largest = max(largest, key);
    kept += __popc(chosen);
  }
  __syncwarp();
  return lane_max<1, 32>(largest);
}

__device__ __forceinline__ u64 keep_smallest(u64* keys, int count, int keep) {
  return count <= 128   ? keep_smallest<4>(keys, count, keep)
         : count <= 256 ? keep_smallest<8>(keys, count, keep)
         : count <= 512 ? keep_smallest<16>(keys, count, keep)
                        : keep_smallest<0>(keys, count, keep);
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
