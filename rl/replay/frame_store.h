#pragma once

#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include <tachy/core/tensor.h>
#include <tachy/rl/space.h>

namespace tachy::rl::detail {

/// An append-only sequence of byte strings of one size, in which a recent one is found again and not added.
class FrameLog {
 public:
  /// A frame is shared only with the `window` frames before it.
  FrameLog(int64_t frame_size, int64_t window);

  /// The number of the frame with these bytes.
  int64_t add(std::span<const uint8_t> frame);
  const uint8_t* at(int64_t number) const;
  /// Frees frames that nothing added after `number` can share.
  void release_before(int64_t number);
  /// Frees all frames. No number is used again.
  void clear();

  /// The AppendLog "bytes", with a row for each frame that is kept.
  NamedTensors state() const;
  void check_state(const NamedTensors& state) const;
  void load_state(const NamedTensors& state);

 private:
  std::string_view bytes_of(int64_t number) const;
  void remember(size_t hash, int64_t number);
  void drop_before(int64_t number);
  /// Allocates the chunks for the frames before number `end`.
  void reach(int64_t end);

  int64_t frame_size_;
  int64_t window_;
  int64_t chunk_frames_;
  /// From the one that has the place of frame first_.
  std::deque<Tensor> chunks_;
  int64_t first_ = 0;
  int64_t end_ = 0;
  /// The hashes of the frames in the window, oldest first, and the latest frame with each.
  std::deque<size_t> hashes_;
  std::unordered_map<size_t, int64_t> by_hash_;
};

/// Packs rows that begin with an observation for a replay buffer or a rollout. A leaf of bytes is cut into
/// frames, its channels if it is an image, and each is replaced by its number in a FrameLog. So a pixel takes
/// a byte, and a frame that is in a stack, or in both an observation and a next one, is stored once.
class FrameStore {
 public:
  /// `lookback` is the most observations that are packed between two of one environment that overlap.
  FrameStore(const Space& observations, int64_t row_size, int64_t lookback);

  bool has_frames() const { return !logs_.empty(); }
  int64_t packed_size() const { return packed_size_; }
  /// An estimate of the bytes of frames that a step adds: one frame of a stack, and else all.
  static double bytes_per_step(const Space& observations);

  void pack(std::span<const float> row, float* packed);
  /// Rows from [count, packed_size()]: uint8 if they are all bytes, and else float32. It can be compiled.
  Tensor unpack(const Tensor& packed) const;
  /// Frees frames that only rows packed before this one need.
  void release_before(const float* packed);
  void clear();

  /// Empty without a leaf of bytes.
  NamedTensors state() const;
  void check_state(const NamedTensors& state) const;
  void load_state(const NamedTensors& state);

 private:
  /// A stretch of a row: `planes` frames, or floats if that is 0.
  struct Segment {
    int64_t size;
    int64_t planes = 0;
    bool is_interleaved = false;
  };

  static Segment segment_of(const Space& leaf);
  template <class T>
  void unpack_row(const float* packed, T* row) const;

  int64_t row_size_;
  int64_t packed_size_ = 0;
  std::vector<Segment> segments_;
  /// One for each segment of frames.
  std::vector<FrameLog> logs_;
  std::vector<uint8_t> bytes_;
  std::vector<uint8_t> frame_;
};

}  // namespace tachy::rl::detail
