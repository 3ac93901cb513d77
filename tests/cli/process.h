#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <string>

#include "support/files.h"

namespace tachy::testing {

struct Finished {
  /// The exit status, or 128 plus the signal that ended the process.
  int status;
  std::string out;
  std::string err;
};

/// `tachy ARGUMENTS`, running in `folder`. A shell reads the arguments, what comes `before`, and the
/// `launcher`.
class Process {
 public:
  Process(const Scratch& folder, const std::string& arguments, const std::string& before = "",
          const std::string& launcher = "") {
    const std::string script =
        "cd \"$1\"; exec >\"$2/out\" 2>\"$2/err\"; " + before + " exec " + launcher + " \"$0\" " + arguments;
    id_ = fork();
    if (id_ != 0) return;
    execl("/bin/sh", "sh", "-c", script.c_str(), TACHY_PROGRAM, folder.path().c_str(), logs_.path().c_str(),
          nullptr);
    _exit(127);
  }

  pid_t id() const { return id_; }

  Finished wait() const {
    int status = 0;
    waitpid(id_, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(logs_ / "out"),
            contents_of(logs_ / "err")};
  }

 private:
  Scratch logs_;
  pid_t id_;
};

}  // namespace tachy::testing
