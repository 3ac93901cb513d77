#include <algorithm>
#include <cmath>

#include <tachy/rl/envs/native/lander_world.h>

namespace tachy::rl::detail {
namespace {

/// Gymnasium gives lengths in pixels; Box2D works in metres.
constexpr double metres(double pixels) { return pixels / 30; }

constexpr double kWidth = metres(600);
constexpr double kHeight = metres(400);
constexpr double kPadHeight = kHeight / 4;
constexpr double kLegSpread = metres(20);
constexpr double kLegDrop = metres(18);

constexpr float kGravity = -10;
constexpr double kMaxInitialForce = 1000;
constexpr double kMainStrength = 13;
constexpr double kSideStrength = 0.6;

constexpr double kStepsPerSecond = 50;
constexpr int kVelocityIterations = 180;
constexpr int kPositionIterations = 60;

b2Vec2 vec(double x, double y) { return {static_cast<float>(x), static_cast<float>(y)}; }

}  // namespace

LanderWorld::LanderWorld(uint64_t seed) : random_(seed), world_({0, kGravity}) {
  world_.SetContactListener(this);
  add_ground();
  add_hull();
  legs_ = {make_leg(-1), make_leg(1)};
}

void LanderWorld::add_ground() {
  constexpr int kSegments = 10;
  std::array<double, kSegments + 2> rough{};
  for (double& height : rough) height = random_.uniform(0, kHeight / 2);
  std::fill_n(&rough[kSegments / 2 - 2], 5, kPadHeight);
  // Weights of 0.33, not a third, put the pad 1% below the height that observations are measured from.
  const auto corner = [&](size_t i) {
    const double before = i == 0 ? rough.back() : rough[i - 1];
    return vec(kWidth / kSegments * i, 0.33 * (before + rough[i] + rough[i + 1]));
  };

  const b2BodyDef fixed;
  b2Body* ground = world_.CreateBody(&fixed);
  const auto add_edge = [&](const b2Vec2& from, const b2Vec2& to, float friction) {
    b2EdgeShape edge;
    edge.SetTwoSided(from, to);
    ground->CreateFixture(&edge, 0)->SetFriction(friction);
  };
  add_edge(vec(0, 0), vec(kWidth, 0), 0.2F);
  for (size_t i = 0; i < kSegments; ++i) add_edge(corner(i), corner(i + 1), 0.1F);
}

void LanderWorld::add_hull() {
  const auto pixel = [](double x, double y) { return vec(metres(x), metres(y)); };
  const std::array outline{pixel(-14, 17), pixel(-17, 0), pixel(-17, -10),
                           pixel(17, -10), pixel(17, 0),  pixel(14, 17)};
  b2PolygonShape shape;
  shape.Set(outline.data(), outline.size());
  hull_ = add_part(vec(kWidth / 2, kHeight), 0, shape, 5, 0.1F);

  const double force_x = random_.uniform(-kMaxInitialForce, kMaxInitialForce);
  const double force_y = random_.uniform(-kMaxInitialForce, kMaxInitialForce);
  hull_->ApplyForceToCenter(vec(force_x, force_y), true);
}

LanderWorld::Leg LanderWorld::make_leg(int side) {
  b2PolygonShape shape;
  shape.SetAsBox(metres(2), metres(8));
  b2Body* body = add_part(vec(kWidth / 2 - side * kLegSpread, kHeight), side * 0.05F, shape, 1, 0.2F);

  // A motor that presses the leg against a stop serves as its spring.
  b2RevoluteJointDef hinge;
  hinge.bodyA = hull_;
  hinge.bodyB = body;
  hinge.localAnchorB = vec(side * kLegSpread, kLegDrop);
  // Gymnasium does not set the reference angle, but Box2D's Python binding sets it implicitly.
  hinge.referenceAngle = body->GetAngle();
  hinge.enableMotor = true;
  hinge.motorSpeed = side * 0.3F;
  hinge.maxMotorTorque = 40;
  hinge.enableLimit = true;
  hinge.lowerAngle = side < 0 ? 0.4F : -0.9F;
  hinge.upperAngle = side < 0 ? 0.9F : -0.4F;
  return {.body = body, .hinge = std::make_unique<LegHinge>(world_, hinge)};
}

b2Body* LanderWorld::add_part(const b2Vec2& position, float angle, const b2Shape& shape, float density,
                              float friction) {
  b2BodyDef body;
  body.type = b2_dynamicBody;
  body.position = position;
  body.angle = angle;
  b2FixtureDef fixture;
  fixture.shape = &shape;
  fixture.density = density;
  fixture.friction = friction;
  fixture.filter.groupIndex = -1;  // Parts of the craft pass through each other.
  b2Body* part = world_.CreateBody(&body);
  part->CreateFixture(&fixture);
  return part;
}

void LanderWorld::advance(Throttle throttle) {
  fire(throttle);
  world_.Step(1 / kStepsPerSecond, kVelocityIterations, kPositionIterations);
}

// An engine pushes against the offset of its nozzle, so the jitter changes its force as well as its aim. The
// side nozzles' mount, 17 pixels in x against 14 in y, is not a true rotation, but matches Gymnasium.
void LanderWorld::fire(Throttle throttle) {
  const double jitter_along = metres(random_.uniform(-1, 1));
  const double jitter_across = metres(random_.uniform(-1, 1));
  const double sine = std::sin(double{hull_->GetAngle()});
  const double cosine = std::cos(double{hull_->GetAngle()});
  const auto push = [&](double along, double across, double strength, double mount_x, double mount_y) {
    const double x = sine * along - cosine * across;
    const double y = -cosine * along - sine * across;
    const b2Vec2& origin = hull_->GetPosition();
    const b2Vec2 nozzle = vec(origin.x + x + mount_x, origin.y + y + mount_y);
    hull_->ApplyLinearImpulse(vec(-x * strength, -y * strength), nozzle, true);
  };
  if (throttle.main != 0) {
    push(metres(4) + 2 * jitter_along, jitter_across, kMainStrength * throttle.main, 0, 0);
  }
  if (throttle.side != 0) {
    push(jitter_along, std::copysign(metres(12), throttle.side) + 3 * jitter_across,
         kSideStrength * std::abs(throttle.side), -sine * metres(17), cosine * metres(14));
  }
}

LanderWorld::Readings LanderWorld::readings() const {
  const b2Vec2& position = hull_->GetPosition();
  const b2Vec2& velocity = hull_->GetLinearVelocity();
  return {(position.x - kWidth / 2) / (kWidth / 2),
          (position.y - (kPadHeight + kLegDrop)) / (kHeight / 2),
          velocity.x * (kWidth / 2) / kStepsPerSecond,
          velocity.y * (kHeight / 2) / kStepsPerSecond,
          hull_->GetAngle(),
          20.0 * hull_->GetAngularVelocity() / kStepsPerSecond,
          legs_[0].touching ? 1.0 : 0.0,
          legs_[1].touching ? 1.0 : 0.0};
}

// As in Gymnasium, the latest event wins: a leg that leaves one of two segments reads as off the ground.
void LanderWorld::on_contact(const b2Contact& contact, bool touching) {
  for (const b2Fixture* fixture : {contact.GetFixtureA(), contact.GetFixtureB()}) {
    if (touching && fixture->GetBody() == hull_) crashed_ = true;
    for (Leg& leg : legs_) {
      if (fixture->GetBody() == leg.body) leg.touching = touching;
    }
  }
}

}  // namespace tachy::rl::detail
