#pragma once

#include <box2d/box2d.h>

#include <array>

namespace tachy::rl::detail {

/// A motorised hinge between two stops that behaves like the revolute joint of Box2D 2.3, which Gymnasium
/// uses.
///
/// In 2.3 a stop (a joint limit) acts only in a step that begins at or past it, and is solved with the pivot.
/// Box2D 2.4 brakes ahead of a stop and solves it apart from the pivot, which changes how the lander touches
/// down.
class LegHinge final : public b2RevoluteJoint {
 public:
  /// Joins two bodies of `world`, which must not be stepped once the hinge is gone.
  LegHinge(b2World& world, const b2RevoluteJointDef& definition);
  LegHinge(const LegHinge&) = delete;
  LegHinge& operator=(const LegHinge&) = delete;

 private:
  void InitVelocityConstraints(const b2SolverData& data) override;
  void SolveVelocityConstraints(const b2SolverData& data) override;
  bool SolvePositionConstraints(const b2SolverData& data) override;

  void correct_velocities(b2Velocity& hull, b2Velocity& leg, float seconds);
  /// The inverse effective mass: the change in the anchors' relative velocity per unit impulse at the pivot.
  b2Mat22 pivot_response(const b2Vec2& hull_arm, const b2Vec2& leg_arm) const;

  /// The direction of the active stop's push: 1 for the lower, -1 for the upper, 0 if none is active.
  float stop_ = 0;
  b2Mat22 pivot_mass_;
  /// The pivot's impulse that offsets a unit impulse at the stop, and the stop's mass with the pivot held.
  b2Vec2 coupling_;
  float stop_mass_ = 0;
  /// Velocities that were found to need no correction in this step, if `settled_`.
  std::array<b2Velocity, 2> settled_at_{};
  bool settled_ = false;
};

}  // namespace tachy::rl::detail
