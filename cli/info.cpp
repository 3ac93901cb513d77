#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <tachy/cli/commands.h>
#include <tachy/core/cpu.h>
#include <tachy/core/cuda.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/rl/envs/external_env.h>
#include <tachy/rl/train.h>

namespace tachy::cli {

std::string info(bool as_json) {
  const CudaStatus& cuda = cuda_status();
  const std::string mpi = detail::mpi_module();
  const bool in_python = static_cast<bool>(rl::detail::external_env_factory().make);
  if (as_json) {
    const auto unless_empty = [](const std::string& text) {
      return text.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(text);
    };
    nlohmann::ordered_json presets = nlohmann::ordered_json::array();
    for (const auto& [algo, env, settings] : rl::presets())
      presets.push_back({{"algo", algo}, {"env", env}, {"options", to_metadata(settings)}});
    const nlohmann::ordered_json object{
        {"version", TACHY_VERSION},
        {"cpu",
         {{"threads", available_cpus()},
          {"instruction_set", instruction_set()},
          {"instruction_sets", instruction_sets()},
          {"bfloat16_dot", detail::has_bfloat16_dot()},
          {"blas", detail::blas_description()}}},
        {"cuda",
         {{"built", !cuda.module.empty()},
          {"devices", cuda.devices.size()},
          {"module", unless_empty(cuda.module)},
          {"names", cuda.devices},
          {"versions", unless_empty(cuda.versions)},
          {"problem", unless_empty(cuda.problem)}}},
        {"mpi", {{"built", !mpi.empty()}, {"module", unless_empty(mpi)}, {"ranks", rank_count()}}},
        {"python", {{"built", in_python}}},
        {"algorithms", rl::algorithm_names()},
        {"environments", rl::env_ids()},
        {"presets", presets}};
    return object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n';
  }
  std::string text;
  const auto add = [&](std::string_view name, const auto& value) {
    text += fmt::format("{:<17}{}\n", name, value);
  };
  add("version", TACHY_VERSION);
  add("threads", available_cpus());
  add("instruction set", fmt::format("{} (of {})", instruction_set(), fmt::join(instruction_sets(), ", ")));
  add("bfloat16", detail::has_bfloat16_dot() ? "native" : "emulated");
  add("BLAS", detail::blas_description());
  if (!cuda.module.empty()) add("CUDA", cuda.devices.empty() ? "built, but " + cuda.problem : cuda.versions);
  for (size_t i = 0; i < cuda.devices.size(); ++i) add(fmt::format("cuda:{}", i), cuda.devices[i]);
  if (!mpi.empty()) add("MPI", rank_count() > 1 ? fmt::format("{} ranks", rank_count()) : "built");
  std::vector<std::string> missing;
  for (const auto& [name, is_in] :
       {std::pair("CUDA", !cuda.module.empty()), {"MPI", !mpi.empty()}, {"Python", in_python}}) {
    if (!is_in) missing.emplace_back(name);
  }
  if (!missing.empty()) add("not built in", fmt::format("{}", fmt::join(missing, ", ")));
  add("algorithms", fmt::format("{}", fmt::join(rl::algorithm_names(), ", ")));
  add("environments",
      fmt::format("{}{}", fmt::join(rl::env_ids(), ", "), in_python ? ", and any of Gymnasium's" : ""));
  for (const auto& [algo, env, settings] : rl::presets()) {
    std::string options;
    for (const auto& [name, value] : settings) options += fmt::format(" {}={}", name, value.text());
    add("preset", fmt::format("{} on {}:{}", algo, env, options));
  }
  return text;
}

}  // namespace tachy::cli
