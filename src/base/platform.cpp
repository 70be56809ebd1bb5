#include "base/platform.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"

namespace bitfold {
namespace {

constexpr std::string_view kTemporaryPrefix = ".bitfold-";

std::string last_system_error() {
  return std::generic_category().message(errno);
}

/// The live mappings. Dropping pages of any other memory would erase it.
struct Mappings {
  std::mutex mutex;
  std::vector<std::span<const std::byte>> spans;
};

Mappings& mappings() {
  static Mappings all;
  return all;
}

}  // namespace

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : 64, std::max<int64_t>(bytes, 1)) != 0) {
    fail("out of memory: cannot allocate {} bytes", bytes);
  }
  if (huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

std::shared_ptr<const MappedFile> MappedFile::open(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    bad_input("cannot read {}: {}", path.string(), last_system_error());
  }
  if (!S_ISREG(status.st_mode)) bad_input("cannot read {}: it is not a file", path.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return std::shared_ptr<const MappedFile>(new MappedFile({}));

  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) bad_input("cannot read {}: {}", path.string(), last_system_error());
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const std::string reason = last_system_error();
  close(descriptor);
  if (memory == MAP_FAILED) fail("cannot map {}: {}", path.string(), reason);

  const std::span bytes(static_cast<const std::byte*>(memory), size);
  const std::lock_guard lock(mappings().mutex);
  mappings().spans.push_back(bytes);
  return std::shared_ptr<const MappedFile>(new MappedFile(bytes));
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  const std::lock_guard lock(mappings().mutex);
  std::erase_if(mappings().spans, [&](auto span) { return span.data() == bytes_.data(); });
  munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void release_mapped_pages(std::span<const std::byte> bytes) {
  const std::lock_guard lock(mappings().mutex);
  for (const std::span<const std::byte> file : mappings().spans) {
    const auto offset = reinterpret_cast<uintptr_t>(bytes.data()) -
                        reinterpret_cast<uintptr_t>(file.data());  // Wraps if before the file.
    if (offset >= file.size()) continue;
    const size_t begin = offset - offset % sysconf(_SC_PAGESIZE);
    const size_t end = std::min(offset + bytes.size(), file.size());
    madvise(const_cast<std::byte*>(file.data() + begin), end - begin, MADV_DONTNEED);
  }
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : path_(path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::exists(path, ignored)) {
    if (!fs::is_regular_file(path, ignored)) {
      bad_input("cannot write {}: it is not a regular file", path.string());
    }
    if (access(path.c_str(), W_OK) != 0) reject();
    path_ = fs::canonical(path);  // Writing through a link keeps the link.
  }
  if (!path_.has_filename()) bad_input("cannot write '{}': it names no file", path.string());
  // Only a trial: a process that is killed during its work should leave nothing behind.
  open_temporary();
  discard();
}

AtomicFile::~AtomicFile() {
  discard();
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (descriptor_ < 0) open_temporary();
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) reject();
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
  }
}

void AtomicFile::commit() {
  if (descriptor_ < 0) open_temporary();
  struct stat existing {};
  if (stat(path_.c_str(), &existing) == 0) fchmod(descriptor_, existing.st_mode & 0777);
  if (fsync(descriptor_) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) reject();
  close(std::exchange(descriptor_, -1));
}

void AtomicFile::remove_abandoned(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().string().starts_with(kTemporaryPrefix)) continue;
    const int descriptor = ::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlink(entry.path().c_str());
    close(descriptor);
  }
}

void AtomicFile::reject() const {
  bad_input("cannot write {}: {}", path_.string(), last_system_error());
}

void AtomicFile::open_temporary() {
  static std::atomic<int> serial = 0;
  do {
    temporary_ =
        path_.parent_path() / fmt::format("{}{}-{}.tmp", kTemporaryPrefix, getpid(), serial++);
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) reject();
  flock(descriptor_, LOCK_SH);  // Tells remove_abandoned() that the writer lives.
}

void AtomicFile::discard() {
  if (descriptor_ < 0) return;
  close(std::exchange(descriptor_, -1));
  unlink(temporary_.c_str());
}

int available_cores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, ceil_div(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int current_core() {
  return sched_getcpu();
}

void leave_current_core() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(current_core(), &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

int64_t peak_resident_bytes() {
  // getrusage() would count what the parent process held when it started this one.
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace bitfold
