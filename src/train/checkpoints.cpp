#include "train/checkpoints.h"

#include <algorithm>
#include <atomic>

#include "base/cluster.h"
#include "base/platform.h"

namespace bitfold {
namespace {

std::atomic<bool> interrupt_noted = false;

void note_interrupt(int signal) {
  interrupt_noted = true;
  std::signal(signal, SIG_DFL);
}

}  // namespace

void Checkpoints::save(const std::string& name, std::span<const Tensor> tensors) {
  if (!cluster().leads()) return;
  std::error_code reported_by_the_file;
  std::filesystem::create_directory(folder_, reported_by_the_file);
  AtomicFile file(folder_ / name);
  for (const Tensor& tensor : tensors) file.write(std::span(tensor.data(), tensor.bytes()));
  file.commit();
  used_.insert(name);
}

bool Checkpoints::load(const std::string& name, std::span<Tensor> tensors) {
  std::error_code missing;
  bool found = cluster().leads() && std::filesystem::exists(folder_ / name, missing);
  if (found) {
    const std::shared_ptr<const MappedFile> file = MappedFile::open(folder_ / name);
    int64_t bytes = 0;
    for (const Tensor& tensor : tensors) bytes += tensor.bytes();
    if (bytes != std::ssize(file->bytes())) {
      bad_input("the checkpoint {} is damaged; delete it to start again",
                (folder_ / name).string());
    }
    const std::byte* next = file->bytes().data();
    for (Tensor& tensor : tensors) {
      std::copy_n(next, tensor.bytes(), tensor.data());
      next += tensor.bytes();
    }
    used_.insert(name);
  }
  cluster().broadcast(std::as_writable_bytes(std::span(&found, 1)));
  if (!found) return false;
  for (Tensor& tensor : tensors) cluster().broadcast(std::span(tensor.data(), tensor.bytes()));
  return true;
}

void Checkpoints::discard() {
  if (used_.empty()) return;
  std::error_code still_in_use;
  for (const std::string& name : used_) std::filesystem::remove(folder_ / name, still_in_use);
  AtomicFile::remove_abandoned(folder_);
  std::filesystem::remove(folder_, still_in_use);
  used_.clear();
}

InterruptWatch::InterruptWatch()
    : on_interrupt_(std::signal(SIGINT, note_interrupt)),
      on_terminate_(std::signal(SIGTERM, note_interrupt)) {}

InterruptWatch::~InterruptWatch() {
  std::signal(SIGINT, on_interrupt_);
  std::signal(SIGTERM, on_terminate_);
  interrupt_noted = false;
}

bool InterruptWatch::interrupted() {
  return interrupt_noted;
}

}  // namespace bitfold
