// What lets a command that was stopped take up its training again. A file holds the bytes of some
// tensors and nothing else: its name is a hash of all that decides them, so whoever asks for it
// knows their shapes, and no other command can mistake it for its own.
#pragma once

#include <csignal>
#include <filesystem>
#include <set>
#include <span>
#include <string>

#include "base/tensor.h"

namespace bitfold {

class Checkpoints {
 public:
  /// The folder is made when it is first needed.
  explicit Checkpoints(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }
  bool in_use() const { return !used_.empty(); }

  void save(const std::string& name, std::span<const Tensor> tensors);
  /// Overwrites the tensors' elements, if there is such a file.
  bool load(const std::string& name, std::span<Tensor> tensors);
  /// Removes the files that were saved or loaded, any that a killed run left half-written, and the
  /// folder if that leaves it empty.
  void discard();

 private:
  std::filesystem::path folder_;
  std::set<std::string> used_;
};

/// While it lives, Ctrl-C and SIGTERM are only noted. A second one ends the process.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  static bool interrupted();

 private:
  void (*on_interrupt_)(int);
  void (*on_terminate_)(int);
};

}  // namespace bitfold
