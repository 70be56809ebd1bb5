// All that Bitfold asks of the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace bitfold {

/// 64-byte aligned memory, not initialised. Large blocks sit on huge pages where the system allows.
std::shared_ptr<std::byte> allocate(int64_t bytes);

/// A whole file, mapped read-only.
class MappedFile {
 public:
  /// Rejects a path that is missing, unreadable or not a regular file.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  explicit MappedFile(std::span<const std::byte> bytes) : bytes_(bytes) {}

  std::span<const std::byte> bytes_;
};

/// If `bytes` lie in a MappedFile, gives their pages back to the system. They stay readable.
void release_mapped_pages(std::span<const std::byte> bytes);

/// A file that takes the place of `path` on commit(), whole, or leaves no trace.
class AtomicFile {
 public:
  /// Rejects a path that cannot be written, so make it before the work whose result it takes.
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void commit();

  /// Removes what processes that were killed while writing have left in `folder`.
  static void remove_abandoned(const std::filesystem::path& folder);

 private:
  [[noreturn]] void reject() const;
  void open_temporary();
  void discard();

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

/// The cores that this process may use, within its affinity mask and its container's quota.
int available_cores();

/// The core that this thread is on.
int current_core();

/// Moves this thread to another core, if it may use one. It stays free to move again.
void leave_current_core();

/// The most physical memory that this process has held.
int64_t peak_resident_bytes();

}  // namespace bitfold
