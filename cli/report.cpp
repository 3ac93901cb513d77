#include <cstdio>

#include <tachy/cli/commands.h>
#include <tachy/core/ranks.h>
#include <tachy/experiment/report.h>

namespace tachy::cli {

int report(const ReportRequest& request) {
  if (this_rank() > 0) return 0;
  experiment::ReportOptions options{.metric = request.metric};
  experiment::OptionSet set;
  set.add("target", options.target, experiment::Range::any(), "");
  set.set({{"target", request.target}});
  const experiment::Report report({request.runs.begin(), request.runs.end()}, options);
  report.save(request.page, request.csv);
  for (const std::string& problem : report.problems()) std::fprintf(stderr, "warning: %s\n", problem.c_str());
  return print(report.table());
}

}  // namespace tachy::cli
