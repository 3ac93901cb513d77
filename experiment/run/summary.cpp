#include <nlohmann/json.hpp>

#include <cmath>

#include <tachy/core/detail/nesting.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/summary.h>

namespace tachy::experiment {
namespace {

using Json = nlohmann::ordered_json;

/// Counts come out as integers.
Json json_of(const Scores& scores, const std::string& split) {
  Json object;
  for (const auto& [name, value] : scores) {
    const bool is_whole = value == std::floor(value) && std::abs(value) < 0x1p53;
    object[name] = is_whole ? Json(static_cast<int64_t>(value)) : Json(value);
  }
  if (!scores.empty() && !split.empty()) object["split"] = split;
  return object;
}

}  // namespace

std::string detail::to_json(const Scores& scores, const std::string& split) {
  return json_of(scores, split).dump();
}

std::string detail::summary_json(const Summary& summary) {
  const auto [train, eval, other] = summary.seconds;
  Json object{
      {kVersionKey, kFormatVersion},
      {"finished", summary.finished},
      {"steps", summary.steps},
      {"updates", summary.updates},
      {"threads", summary.threads},
      {"ranks", summary.ranks},
      {"device", to_string(summary.device)},
      {"seconds", {{"total", train + eval + other}, {"train", train}, {"eval", eval}, {"other", other}}},
      {"train_parts", {{"input", summary.input_seconds}, {"update", train - summary.input_seconds}}},
      {"eval", json_of(summary.eval, summary.eval_split)},
      {"eval_step", summary.eval.empty() ? Json() : Json(summary.eval_step)}};
  if (!summary.episode_restarts.empty()) object["episode_restarts"] = summary.episode_restarts;
  return object.dump(2) + '\n';
}

bool detail::is_summary(const std::string& text) {
  const auto object = nlohmann::json::parse(text, nullptr, false);
  return object.contains(kVersionKey) && object.contains("finished") && object.contains("updates");
}

std::optional<Trainer::RunPosition> detail::position_of(const TensorFile& checkpoint) {
  const Settings& metadata = checkpoint.metadata;
  if (!metadata.contains("summary")) return std::nullopt;
  return Trainer::RunPosition{metadata.contains("run_id") ? metadata.at("run_id") : "",
                              parse_summary(metadata.at("summary")).steps};
}

Summary detail::parse_summary(const std::string& text) {
  tachy::detail::require_shallow(text, "the summary");
  const Json object = Json::parse(text);
  const Json& seconds = object.at("seconds");
  Summary summary;
  summary.steps = object.at("steps");
  summary.updates = object.at("updates");
  summary.finished = object.at("finished");
  summary.ranks = object.value("ranks", 1);
  summary.episode_restarts = object.value("episode_restarts", std::vector<int64_t>());
  summary.input_seconds = object.value("/train_parts/input"_json_pointer, 0.0);
  summary.seconds = {seconds.at("train"), seconds.at("eval"), seconds.at("other")};
  for (const auto& [name, value] : object.at("eval").items()) {
    if (name == "split" && value.is_string()) continue;
    summary.eval.emplace_back(name, value.is_number() ? value.get<double>() : NAN);
    summary.eval_step = object.at("eval_step");
  }
  return summary;
}

}  // namespace tachy::experiment
