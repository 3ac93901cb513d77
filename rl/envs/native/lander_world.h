#pragma once

#include <box2d/box2d.h>

#include <array>
#include <cstdint>
#include <memory>

#include <tachy/core/random_stream.h>
#include <tachy/rl/envs/native/leg_hinge.h>

namespace tachy::rl::detail {

/// Engine power as a fraction of the maximum. A negative `side` fires the left engine.
struct Throttle {
  double main = 0;
  double side = 0;
};

/// The physics of one LunarLander episode: ground, hull, legs and engines.
///
/// Random numbers are drawn in Gymnasium's order, so that the tests can give both the same ones.
class LanderWorld final : private b2ContactListener {
 public:
  /// Position (2), velocity (2), angle, spin and whether each leg touches, in the units of an observation.
  using Readings = std::array<double, 8>;

  explicit LanderWorld(uint64_t seed);
  LanderWorld(const LanderWorld&) = delete;
  LanderWorld& operator=(const LanderWorld&) = delete;

  /// Fires the engines and advances the simulation by 1/50 s.
  void advance(Throttle throttle);

  Readings readings() const;
  /// Whether the hull has ever touched the ground.
  bool crashed() const { return crashed_; }
  /// Whether the craft has been still for long enough that Box2D put it to sleep.
  bool at_rest() const { return !hull_->IsAwake(); }

 private:
  struct Leg {
    b2Body* body = nullptr;
    std::unique_ptr<LegHinge> hinge;
    bool touching = false;
  };

  void add_ground();
  void add_hull();
  Leg make_leg(int side);
  b2Body* add_part(const b2Vec2& position, float angle, const b2Shape& shape, float density, float friction);
  void fire(Throttle throttle);

  void BeginContact(b2Contact* contact) override { on_contact(*contact, true); }
  void EndContact(b2Contact* contact) override { on_contact(*contact, false); }
  void on_contact(const b2Contact& contact, bool touching);

  RandomStream random_;
  b2World world_;
  b2Body* hull_ = nullptr;
  std::array<Leg, 2> legs_;
  bool crashed_ = false;
};

}  // namespace tachy::rl::detail
