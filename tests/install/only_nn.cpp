// Runs a network, and prints what the process has loaded by then.

#include <fstream>
#include <iostream>

#include <tachy/core/ops.h>
#include <tachy/nn/layers.h>

using namespace tachy;

int main() {
  const nn::Mlp net({8, 64, 1}, nn::Activation::relu, Rng(0));
  std::cout << net(ones({2, 8})) << std::ifstream("/proc/self/maps").rdbuf();
}
