#include <algorithm>
#include <cmath>

#include <tachy/rl/envs/native/leg_hinge.h>

// The base class's body A is the hull and B is the leg. Its m_lowerImpulse holds the signed impulse of
// the active stop, so that the base class's warm start applies it.
namespace tachy::rl::detail {
namespace {

/// Corrections below this, in m/s or rad/s, are about the rounding of the velocities that they correct.
constexpr float kNegligibleSpeed = 1e-6F;

bool same(const b2Velocity& a, const b2Velocity& b) { return a.w == b.w && a.v == b.v; }

}  // namespace

// b2World creates only built-in joints, but its solver finds them through each body's joint list. So a
// built-in joint is created, and the lists are redirected to this one.
LegHinge::LegHinge(b2World& world, const b2RevoluteJointDef& definition) : b2RevoluteJoint(&definition) {
  const b2Joint* stock = world.CreateJoint(&definition);
  for (b2Body* body : {m_bodyA, m_bodyB}) {
    for (b2JointEdge* edge = body->GetJointList(); edge != nullptr; edge = edge->next) {
      if (edge->joint == stock) edge->joint = this;
    }
  }
}

b2Mat22 LegHinge::pivot_response(const b2Vec2& hull_arm, const b2Vec2& leg_arm) const {
  const float linear = m_invMassA + m_invMassB;
  const float xx = m_invIA * hull_arm.x * hull_arm.x + m_invIB * leg_arm.x * leg_arm.x;
  const float yy = m_invIA * hull_arm.y * hull_arm.y + m_invIB * leg_arm.y * leg_arm.y;
  const float xy = m_invIA * hull_arm.x * hull_arm.y + m_invIB * leg_arm.x * leg_arm.y;
  return {linear + yy, -xy, -xy, linear + xx};
}

void LegHinge::InitVelocityConstraints(const b2SolverData& data) {
  m_islandFlag = false;  // The world clears this between steps only for its own joints.
  settled_ = false;

  const float angle = GetJointAngle();
  const float stop = angle <= m_lowerAngle ? 1 : angle >= m_upperAngle ? -1 : 0;
  if (stop != stop_) m_lowerImpulse = 0;
  stop_ = stop;
  b2RevoluteJoint::InitVelocityConstraints(data);

  // Eliminates the pivot from the three equations of pivot and stop, once for all the iterations.
  pivot_mass_ = pivot_response(m_rA, m_rB).GetInverse();
  const b2Vec2 swing = b2Cross(m_invIA, m_rA) + b2Cross(m_invIB, m_rB);
  coupling_ = -b2Mul(pivot_mass_, swing);
  stop_mass_ = 1 / (m_invIA + m_invIB + b2Dot(swing, coupling_));
}

// With both legs on their stops, flight converges within a few of the 180 iterations; the rest return early.
void LegHinge::SolveVelocityConstraints(const b2SolverData& data) {
  b2Velocity& hull = data.velocities[m_indexA];
  b2Velocity& leg = data.velocities[m_indexB];
  if (settled_ && same(hull, settled_at_[0]) && same(leg, settled_at_[1])) return;
  correct_velocities(hull, leg, data.step.dt);
}

void LegHinge::correct_velocities(b2Velocity& hull, b2Velocity& leg, float seconds) {
  const float most = seconds * m_maxMotorTorque;
  const float wanted = m_axialMass * (m_motorSpeed - (leg.w - hull.w));
  const float motor_total = std::clamp(m_motorImpulse + wanted, -most, most);
  const float motor = motor_total - m_motorImpulse;
  const float hull_spin = hull.w - m_invIA * motor;
  const float leg_spin = leg.w + m_invIB * motor;

  const b2Vec2 slip = leg.v + b2Cross(leg_spin, m_rB) - hull.v - b2Cross(hull_spin, m_rA);
  b2Vec2 pivot = -b2Mul(pivot_mass_, slip);
  float stop = 0;
  if (stop_ != 0) {
    stop = -stop_mass_ * (leg_spin - hull_spin + b2Dot(coupling_, slip));
    if (stop_ * (m_lowerImpulse + stop) < 0) stop = -m_lowerImpulse;  // A stop cannot pull.
    pivot += stop * coupling_;
  }

  const b2Vec2 leg_shift = m_invMassB * pivot;
  const float leg_turn = m_invIB * (b2Cross(m_rB, pivot) + stop);
  settled_ = std::max({std::abs(m_invIB * motor), std::abs(leg_shift.x), std::abs(leg_shift.y),
                       std::abs(leg_turn)}) < kNegligibleSpeed;
  if (settled_) {
    settled_at_ = {hull, leg};
    return;
  }
  m_motorImpulse = motor_total;
  m_lowerImpulse += stop;
  m_impulse += pivot;
  hull = {hull.v - m_invMassA * pivot, hull_spin - m_invIA * (b2Cross(m_rA, pivot) + stop)};
  leg = {leg.v + leg_shift, leg_spin + leg_turn};
}

bool LegHinge::SolvePositionConstraints(const b2SolverData& data) {
  b2Position hull = data.positions[m_indexA];
  b2Position leg = data.positions[m_indexB];

  float overrun = 0;
  if (stop_ != 0) {
    overrun = stop_ * ((stop_ > 0 ? m_lowerAngle : m_upperAngle) - (leg.a - hull.a - m_referenceAngle));
    const float turn =
        stop_ * m_axialMass * std::clamp(overrun - b2_angularSlop, 0.0F, b2_maxAngularCorrection);
    hull.a -= m_invIA * turn;
    leg.a += m_invIB * turn;
  }

  const b2Vec2 hull_arm = b2Mul(b2Rot(hull.a), m_localAnchorA - m_localCenterA);
  const b2Vec2 leg_arm = b2Mul(b2Rot(leg.a), m_localAnchorB - m_localCenterB);
  const b2Vec2 gap = leg.c + leg_arm - hull.c - hull_arm;
  const b2Vec2 pull = -pivot_response(hull_arm, leg_arm).Solve(gap);
  data.positions[m_indexA] = {hull.c - m_invMassA * pull, hull.a - m_invIA * b2Cross(hull_arm, pull)};
  data.positions[m_indexB] = {leg.c + m_invMassB * pull, leg.a + m_invIB * b2Cross(leg_arm, pull)};
  return gap.Length() <= b2_linearSlop && overrun <= b2_angularSlop;
}

}  // namespace tachy::rl::detail
