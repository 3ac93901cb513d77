#include <nlohmann/json.hpp>

#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/pieces.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/summary.h>

namespace tachy::experiment {
namespace {

using Json = nlohmann::ordered_json;
using tachy::detail::refuse;

/// Whole numbers, such as a count of episodes, are written as integers.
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
  const Metadata& metadata = checkpoint.metadata;
  if (!metadata.contains("summary")) return std::nullopt;
  return Trainer::RunPosition{metadata.contains("run_id") ? metadata.at("run_id") : "",
                              parse_summary(metadata.at("summary")).steps,
                              metadata.contains(kPiecesKey) ? metadata.at(kPiecesKey) : ""};
}

Summary detail::parse_summary(const std::string& text) try {
  tachy::detail::require_shallow(text, kSummaryFile);
  const Json object = Json::parse(text);
  check_version(object.at(kVersionKey).dump(), kSummaryFile);
  const auto amount = [](const Json& parent, const char* key) -> const Json& {
    const double value = parent.at(key);
    if (value < 0 || value > 1e18) refuse("{} is damaged: '{}' is {}", kSummaryFile, key, value);
    return parent.at(key);
  };
  const Json& seconds = object.at("seconds");
  Summary summary;
  summary.steps = amount(object, "steps");
  summary.updates = amount(object, "updates");
  summary.threads = amount(object, "threads");
  summary.finished = object.at("finished");
  summary.device = parse_device(object.at("device").get<std::string>());
  summary.ranks = object.value("ranks", 1);
  summary.episode_restarts = object.value("episode_restarts", std::vector<int64_t>());
  summary.seconds = {amount(seconds, "train"), amount(seconds, "eval"), amount(seconds, "other")};
  if (object.contains("train_parts")) summary.input_seconds = amount(object["train_parts"], "input");
  for (const auto& [name, value] : object.at("eval").items()) {
    if (name == "split" && value.is_string()) {
      summary.eval_split = value;
    } else {
      summary.eval.emplace_back(name, value.is_number() ? value.get<double>() : NAN);
    }
    summary.eval_step = object.at("eval_step");
  }
  return summary;
} catch (const Json::exception&) {
  refuse("{} is damaged", kSummaryFile);
}

}  // namespace tachy::experiment
