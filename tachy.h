#pragma once

// All of the library.
#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/cpu.h>
#include <tachy/core/custom_op.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/core/rng.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/run.h>
#include <tachy/nn/distributions.h>
#include <tachy/nn/image_layers.h>
#include <tachy/nn/layers.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>
#include <tachy/nn/schedules.h>
#include <tachy/rl/check_env.h>
#include <tachy/rl/envs/lunar_lander.h>
#include <tachy/rl/envs/pendulum.h>
#include <tachy/rl/evaluate.h>
#include <tachy/rl/registry.h>
#include <tachy/rl/sac.h>
#include <tachy/rl/train.h>
#include <tachy/vision/dataset.h>
#include <tachy/vision/wide_resnet.h>
