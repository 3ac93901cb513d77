// Buffers of frames and of wide rows, against naive copies.

#include <deque>

#include <tachy/core/random_stream.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/append_log.h>
#include <tachy/rl/replay/frame_store.h>
#include <tachy/rl/replay/n_step_queue.h>
#include <tachy/rl/replay_buffer.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// Stacks of four random frames of 16x16. A new episode repeats its first frame, and some steps repeat the
/// last.
class Film {
 public:
  Film(uint64_t seed, bool has_channels_last) : random_(seed), has_channels_last_(has_channels_last) {
    restart();
  }

  void restart() { frames_.assign(4, new_frame()); }

  void advance() {
    frames_.push_back(random_.integer(8) == 0 ? frames_.back() : new_frame());
    frames_.pop_front();
  }

  std::vector<float> stack() const {
    std::vector<float> values(1024);
    for (size_t k = 0; k < 4; ++k) {
      for (size_t i = 0; i < 256; ++i) values[has_channels_last_ ? 4 * i + k : 256 * k + i] = frames_[k][i];
    }
    return values;
  }

  int64_t frames_made = 0;

 private:
  std::vector<float> new_frame() {
    ++frames_made;
    std::vector<float> frame(256);
    for (float& pixel : frame) pixel = static_cast<float>(random_.integer(256));
    return frame;
  }

  RandomStream random_;
  bool has_channels_last_;
  std::deque<std::vector<float>> frames_;
};

/// Also keeps each row's two observations as they were given.
struct CopyingBuffer : rl::ReplayBuffer {
  explicit CopyingBuffer(const rl::ReplaySpec& spec) : ReplayBuffer(spec), copies(spec.capacity) {}

  void add(const rl::Transition& transition) override {
    std::vector<float>& copy = copies[added() % capacity()];
    copy.assign(transition.obs.begin(), transition.obs.end());
    copy.insert(copy.end(), transition.next_obs.begin(), transition.next_obs.end());
    ReplayBuffer::add(transition);
  }

  void check() const {
    const rl::Transitions all = at(arange(size(), DType::int64));
    std::vector<float> expected;
    for (const std::vector<float>& copy : copies) expected.insert(expected.end(), copy.begin(), copy.end());
    CHECK(concatenate({all.obs, all.next_obs}, 1).to(DType::float32).to_vector<float>() == expected);
  }

  std::vector<std::vector<float>> copies;
};

TEST_CASE(
    "a buffer of stacks gives back each pixel and stores each frame once, also after a wrap and a load") {
  for (const bool has_channels_last : {false, true}) {
    for (const auto& [n_envs, n_steps] : {std::pair(1, 1), std::pair(3, 3)}) {
      const rl::ReplaySpec spec{
          .observations = has_channels_last ? rl::Space::bytes({16, 16, 4}) : rl::Space::bytes({4, 16, 16}),
          .action_size = 1,
          .capacity = 23,
          .n_envs = n_envs,
          .n_steps = n_steps};
      CopyingBuffer buffer(spec);
      rl::detail::NStepQueue queue(buffer, spec, 0.9);
      std::vector<Film> films;
      films.reserve(n_envs);
      for (int env = 0; env < n_envs; ++env) films.emplace_back(env, has_channels_last);
      RandomStream random(7);
      for (int step = 0; step < 240; ++step) {
        Film& film = films[step % n_envs];
        const std::vector<float> before = film.stack();
        film.advance();
        const bool ends = step < 220 && random.integer(9) == 0;
        queue.add({step % n_envs, before, std::vector{0.0F}, 0, film.stack(), 0}, ends);
        if (ends) film.restart();
        if (step % 37 != 20) continue;
        const NamedTensors saved = snapshot(buffer.state());
        static_cast<rl::ReplayBuffer&>(buffer) = rl::ReplayBuffer(spec);
        buffer.load_state(saved);
        buffer.check();
      }
      buffer.check();
      int64_t made = 0;
      for (const Film& film : films) made += film.frames_made;
      const experiment::AppendLog frames(buffer.state(), "frames.0.bytes");
      CHECK(frames.end() == made);
      CHECK(frames.first() > 0);
    }
  }
}

TEST_CASE("a log of frames frees whole chunks, and uses no number twice") {
  constexpr int64_t kSize = 1 << 20;
  rl::detail::FrameLog log(kSize, 2);
  const auto add = [&](int value) { return log.add(std::vector<uint8_t>(kSize, value)); };
  for (int i = 0; i < 10; ++i) CHECK(add(i) == i);
  CHECK(add(8) == 8);
  CHECK(add(7) == 10);
  log.release_before(7);
  CHECK_ERROR(log.at(4), "frame 4 is missing");
  const NamedTensors saved = log.state();
  log.clear();
  CHECK(add(7) == 11);
  CHECK(log.at(11)[kSize - 1] == 7);
  log.load_state(saved);
  for (int i = 5; i < 10; ++i) CHECK((log.at(i)[0] == i && log.at(i)[kSize - 1] == i));
  CHECK(add(9) == 9);
  CHECK(add(1) == 11);
}

TEST_CASE("bytes among other values are packed, and the others are kept as they are") {
  const rl::Space space = rl::Space::dict({{"a", rl::Space::box({-9}, {9})}, {"b", rl::Space::bytes({3})}});
  rl::detail::FrameStore store(space, 5, 1);
  const std::vector<float> row{-0.5, 0, 128, 255, 1.5};
  std::vector<float> packed(store.packed_size());
  store.pack(row, packed.data());
  CHECK(store.unpack(Tensor::from(packed, {1, store.packed_size()})).to_vector<float>() == row);
}

TEST_CASE("a buffer that could never be filled takes memory only for the rows that it has") {
  constexpr int64_t kSize = 1 << 20;
  rl::ReplayBuffer buffer(int64_t{1} << 30, kSize, 1), loaded(int64_t{1} << 30, kSize, 1);
  const Rng rng(0);
  const auto gaps = compile([&] {
    const rl::Transitions batch = loaded.sample(2, rng);
    return squeeze(slice(batch.next_obs, 1, kSize - 1, kSize), 1) - batch.reward;
  });
  for (const float value : {1.0F, 2.0F, 3.0F})
    buffer.add(std::vector(kSize, value), std::vector{0.0F}, value, std::vector(kSize, value + 5), false);
  loaded.load_state(buffer.state());
  check_close(gaps(), {5, 5}, 0);
  check_close(loaded.at(arange(3, DType::int64)).reward, {1, 2, 3}, 0);
  CHECK_ERROR(loaded.at(Tensor::from(std::vector<int64_t>{1000})), "no row 1000");
}

}  // namespace
}  // namespace tachy::testing
