#include <algorithm>
#include <array>
#include <cstring>

#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/append_log.h>
#include <tachy/rl/replay/frame_store.h>

namespace tachy::rl::detail {
namespace {

using tachy::detail::refuse;

constexpr int64_t kChunkBytes = 4 << 20;
/// An image is cut into its channels if they are at most so many, and each has at least so many pixels.
constexpr int64_t kMaxPlanes = 32;
constexpr int64_t kMinPlaneSize = 256;
/// A frame's number is two floats, which each hold 24 bits exactly.
constexpr int kHalfBits = 24;

float* write_number(int64_t number, float* packed) {
  *packed++ = static_cast<float>(number >> kHalfBits);
  *packed++ = static_cast<float>(number & ((1 << kHalfBits) - 1));
  return packed;
}

int64_t read_number(const float* packed) {
  return (static_cast<int64_t>(packed[0]) << kHalfBits) + static_cast<int64_t>(packed[1]);
}

/// Converts `count` values. Blocks of a fixed size make the compiler vectorise it.
template <class From, class To>
void convert_values(const From* __restrict from, int64_t count, To* __restrict to) {
  constexpr int64_t kBlock = 32;
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    for (int64_t k = 0; k < kBlock; ++k) to[i + k] = static_cast<To>(static_cast<int>(from[i + k]));
  }
  for (; i < count; ++i) to[i] = static_cast<To>(static_cast<int>(from[i]));
}

/// Writes four frames as the channels of one image, in blocks that the compiler vectorises.
template <class T>
void interleave_four(const std::array<const uint8_t*, 4>& frames, int64_t pixels, T* __restrict to) {
  constexpr int64_t kBlock = 32;
  const auto [a, b, c, d] = frames;
  int64_t i = 0;
  for (; i + kBlock <= pixels; i += kBlock) {
    for (int64_t k = 0; k < kBlock; ++k) {
      to[4 * (i + k)] = a[i + k];
      to[4 * (i + k) + 1] = b[i + k];
      to[4 * (i + k) + 2] = c[i + k];
      to[4 * (i + k) + 3] = d[i + k];
    }
  }
  for (; i < pixels; ++i) {
    for (int k = 0; k < 4; ++k) to[4 * i + k] = frames[k][i];
  }
}

}  // namespace

FrameLog::FrameLog(int64_t frame_size, int64_t window)
    : frame_size_(frame_size),
      window_(window),
      chunk_frames_(std::max<int64_t>(kChunkBytes / frame_size, 1)) {}

const uint8_t* FrameLog::at(int64_t number) const {
  if (number < first_ || number >= end_) refuse("the stored frame {} is missing", number);
  const Tensor& chunk = chunks_[number / chunk_frames_ - first_ / chunk_frames_];
  return static_cast<const uint8_t*>(tachy::detail::address_of(chunk)) + number % chunk_frames_ * frame_size_;
}

std::string_view FrameLog::bytes_of(int64_t number) const {
  return {reinterpret_cast<const char*>(at(number)), static_cast<size_t>(frame_size_)};
}

void FrameLog::remember(size_t hash, int64_t number) {
  by_hash_[hash] = number;
  hashes_.push_back(hash);
  if (std::ssize(hashes_) <= window_) return;
  if (by_hash_.at(hashes_.front()) == number - window_) by_hash_.erase(hashes_.front());
  hashes_.pop_front();
}

int64_t FrameLog::add(std::span<const uint8_t> frame) {
  const std::string_view bytes(reinterpret_cast<const char*>(frame.data()), frame.size());
  const size_t hash = std::hash<std::string_view>()(bytes);
  if (const auto found = by_hash_.find(hash); found != by_hash_.end() && bytes_of(found->second) == bytes)
    return found->second;
  reach(end_ + 1);
  chunks_.back().copy_from(frame, end_ % chunk_frames_ * frame_size_);
  remember(hash, end_);
  return end_++;
}

void FrameLog::reach(int64_t end) {
  while ((first_ / chunk_frames_ + std::ssize(chunks_)) * chunk_frames_ < end) {
    require_memory(2.0 * kChunkBytes, "more stored frames (buffer_size)");
    chunks_.push_back(tachy::detail::allocate_tensor({chunk_frames_, frame_size_}, DType::uint8));
  }
}

void FrameLog::drop_before(int64_t number) {
  for (int64_t i = first_ / chunk_frames_; i < number / chunk_frames_; ++i) chunks_.pop_front();
  first_ = number;
}

void FrameLog::release_before(int64_t number) { drop_before(std::max(first_, number - window_)); }

void FrameLog::clear() {
  drop_before(end_);
  hashes_.clear();
  by_hash_.clear();
}

NamedTensors FrameLog::state() const {
  std::vector<Tensor> views{zeros({0, frame_size_}, DType::uint8)};
  for (int64_t start = first_ - first_ % chunk_frames_; const Tensor& chunk : chunks_) {
    views.push_back(slice(chunk, 0, std::max(first_, start) - start, std::min(end_ - start, chunk_frames_)));
    start += chunk_frames_;
  }
  return experiment::AppendLog(first_, views).named("bytes");
}

void FrameLog::check_state(const NamedTensors& state) const {
  const experiment::AppendLog log(state, "bytes");
  const Shape wanted(log.end() - log.first(), frame_size_);
  if (log.shape() != wanted || log.dtype() != DType::uint8)
    refuse("the stored frames have shape {}, and must be {} bytes", to_string(log.shape()),
           to_string(wanted));
}

void FrameLog::load_state(const NamedTensors& state) {
  const experiment::AppendLog log(state, "bytes");
  *this = FrameLog(frame_size_, window_);
  first_ = end_ = log.first();
  // A chunk at a time, since only memory that has been written counts as taken.
  while (end_ < log.end()) {
    reach(end_ + 1);
    const int64_t place = end_ % chunk_frames_, count = std::min(chunk_frames_ - place, log.end() - end_);
    log.copy_to(slice(chunks_.back(), 0, place, place + count), end_);
    end_ += count;
  }
  for (int64_t i = std::max(end_ - window_, first_); i < end_; ++i)
    remember(std::hash<std::string_view>()(bytes_of(i)), i);
}

FrameStore::Segment FrameStore::segment_of(const Space& leaf) {
  const std::vector<int64_t>& shape = leaf.shape();
  const bool is_interleaved = shape.size() == 3 && shape[2] < shape[0];
  const int64_t planes = is_interleaved ? shape[2] : shape[0];
  if (shape.size() < 2 || planes > kMaxPlanes || leaf.size() / planes < kMinPlaneSize)
    return {leaf.size(), 1};
  return {leaf.size(), planes, is_interleaved && planes > 1};
}

FrameStore::FrameStore(const Space& observations, int64_t row_size, int64_t lookback) : row_size_(row_size) {
  int64_t end = 0;
  const auto add_floats = [&](int64_t until) {
    if (until > end) segments_.push_back({until - end});
    packed_size_ += until - end;
  };
  for (const auto& [name, offset, leaf] : observations.leaves()) {
    if (leaf.kind() != Space::Kind::bytes) continue;
    add_floats(offset);
    const Segment segment = segments_.emplace_back(segment_of(leaf));
    logs_.emplace_back(segment.size / segment.planes, segment.planes * (lookback + 1));
    packed_size_ += 2 * segment.planes;
    end = offset + leaf.size();
  }
  add_floats(row_size);
}

double FrameStore::bytes_per_step(const Space& observations) {
  double bytes = 0;
  for (const auto& [name, offset, leaf] : observations.leaves()) {
    if (leaf.kind() != Space::Kind::bytes) continue;
    const int64_t planes = segment_of(leaf).planes;
    bytes += static_cast<double>(leaf.size()) / static_cast<double>(planes == 3 ? 1 : planes);
  }
  return bytes;
}

void FrameStore::pack(std::span<const float> row, float* packed) {
  const float* next = row.data();
  auto log = logs_.begin();
  for (const auto& [size, planes, is_interleaved] : segments_) {
    const float* values = std::exchange(next, next + size);
    if (planes == 0) {
      packed = std::copy_n(values, size, packed);
      continue;
    }
    const int64_t pixels = size / planes;
    bytes_.resize(size);
    frame_.resize(pixels);
    convert_values(values, size, bytes_.data());
    for (int64_t plane = 0; plane < planes; ++plane) {
      const uint8_t* from = bytes_.data() + plane;
      uint8_t* to = frame_.data();
      for (int64_t i = 0; is_interleaved && i < pixels; ++i) to[i] = from[i * planes];
      const std::span frame =
          is_interleaved ? std::span(frame_) : std::span(bytes_).subspan(plane * pixels, pixels);
      packed = write_number(log->add(frame), packed);
    }
    ++log;
  }
}

template <class T>
void FrameStore::unpack_row(const float* packed, T* row) const {
  auto log = logs_.begin();
  for (const auto& [size, planes, is_interleaved] : segments_) {
    if (planes == 0) std::copy_n(std::exchange(packed, packed + size), size, row);
    const bool is_stack_of_four = is_interleaved && planes == 4;
    if (is_stack_of_four) {
      std::array<const uint8_t*, 4> frames{};
      for (const uint8_t*& frame : frames) frame = log->at(read_number(std::exchange(packed, packed + 2)));
      interleave_four(frames, size / 4, row);
    }
    for (int64_t plane = 0; !is_stack_of_four && plane < planes; ++plane, packed += 2) {
      const int64_t pixels = size / planes;
      const uint8_t* frame = log->at(read_number(packed));
      if (!is_interleaved) convert_values(frame, pixels, row + plane * pixels);
      for (int64_t i = 0, stride = planes; is_interleaved && i < pixels; ++i)
        row[i * stride + plane] = frame[i];
    }
    if (planes > 0) ++log;
    row += size;
  }
}

Tensor FrameStore::unpack(const Tensor& packed) const {
  if (logs_.empty()) return packed;
  const int64_t count = packed.size(0);
  const bool is_all_bytes = logs_.size() == segments_.size();
  const auto unpack_rows = [this, count, is_all_bytes](std::span<const HostArray> in,
                                                       std::span<HostArray> out) {
    for (int64_t i = 0; i < count; ++i) {
      const float* from = &in[0].values<float>()[i * packed_size_];
      is_all_bytes ? unpack_row(from, &out[0].values<uint8_t>()[i * row_size_])
                   : unpack_row(from, &out[0].values<float>()[i * row_size_]);
    }
  };
  const TensorSpec rows{{count, row_size_}, is_all_bytes ? DType::uint8 : DType::float32};
  return host_kernel("unpack_frames", {packed}, {rows}, unpack_rows).front();
}

void FrameStore::release_before(const float* packed) {
  auto log = logs_.begin();
  for (const Segment& segment : segments_) {
    if (segment.planes > 0) (log++)->release_before(read_number(packed));
    packed += segment.planes > 0 ? 2 * segment.planes : segment.size;
  }
}

void FrameStore::clear() {
  for (FrameLog& log : logs_) log.clear();
}

NamedTensors FrameStore::state() const {
  NamedTensors state;
  for (size_t i = 0; i < logs_.size(); ++i) state.merge(with_prefix(fmt::format("{}.", i), logs_[i].state()));
  return state;
}

void FrameStore::check_state(const NamedTensors& state) const {
  for (size_t i = 0; i < logs_.size(); ++i) logs_[i].check_state(under_prefix(fmt::format("{}.", i), state));
}

void FrameStore::load_state(const NamedTensors& state) {
  for (size_t i = 0; i < logs_.size(); ++i) logs_[i].load_state(under_prefix(fmt::format("{}.", i), state));
}

}  // namespace tachy::rl::detail
