// A process that fails must not leave the others waiting for it. So each exchange begins with a
// roll call, in which every process says what it has come for. One that has failed answers the next
// roll call from conclude(). All then learn of its error, stop exchanging, and end in good order.
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <initializer_list>
#include <thread>

#include "base/cluster.h"
#include "base/platform.h"
#include "launch.h"

namespace bitfold::cli {
namespace {

enum class Errand : int64_t { kSumFloats, kSumDoubles, kMaximize, kBroadcast, kFinish, kFail };

bool is_any_set(std::initializer_list<const char*> variables) {
  return std::ranges::any_of(variables, [](const char* name) { return std::getenv(name); });
}

/// Unless told how to place them, mpirun binds each process to one core or socket, which would
/// leave most of a machine idle. This takes back the cores that mpirun itself was given.
void undo_default_binding() {
  const bool chosen =
      is_any_set({"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",
                  "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_rmaps_base_mapping_policy",
                  "OMPI_MCA_orte_rankfile", "OMPI_MCA_rmaps_rank_file_path"});
  if (chosen || !is_any_set({"OMPI_MCA_orte_bound_at_launch"})) return;
  cpu_set_t cores;
  if (sched_getaffinity(getppid(), sizeof cores, &cores) == 0) {
    sched_setaffinity(0, sizeof cores, &cores);
  }
}

/// The cores of this process, divided among those on its machine that may run on them too.
int share_of_cores() {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int neighbours = 0;
  MPI_Comm_size(machine, &neighbours);
  cpu_set_t own{};
  sched_getaffinity(0, sizeof own, &own);
  std::vector<cpu_set_t> masks(neighbours);
  MPI_Allgather(&own, sizeof own, MPI_BYTE, masks.data(), sizeof own, MPI_BYTE, machine);
  MPI_Comm_free(&machine);
  const int64_t rivals = std::ranges::count_if(masks, [&](cpu_set_t mask) {
    CPU_AND(&mask, &mask, &own);
    return CPU_COUNT(&mask) > 0;
  });
  return static_cast<int>(std::max<int64_t>(available_cores() / std::max<int64_t>(rivals, 1), 1));
}

/// MPI_Wait would spin, and take a core from the very process that it waits for.
void wait_quietly(MPI_Request& request) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  int done = 0;
  while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0) {
    if (std::chrono::steady_clock::now() - start > 200us) std::this_thread::sleep_for(100us);
  }
}

/// MPI counts in int.
template <class T, class Exchange>
void in_pieces(std::span<T> values, const Exchange& exchange) {
  constexpr size_t kPiece = size_t{1} << 26;
  for (size_t start = 0; start < values.size(); start += kPiece) {
    exchange(values.data() + start, static_cast<int>(std::min(kPiece, values.size() - start)));
  }
}

void broadcast_from(int root, std::span<std::byte> bytes) {
  in_pieces(bytes, [&](std::byte* piece, int count) {
    MPI_Bcast(piece, count, MPI_BYTE, root, MPI_COMM_WORLD);
  });
}

/// A failure of MPI itself aborts all processes, which is its default.
class MpiLaunch final : public Launch, public Cluster {
 public:
  MpiLaunch() {
    undo_default_binding();
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    threads_ = share_of_cores();
    set_cluster(this);
  }

  /// mpirun kills the rest when one process exits with an error, so none leaves before the leader
  /// has printed.
  ~MpiLaunch() override {
    set_cluster(nullptr);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int default_threads() const override { return threads_; }

  void sum(std::span<float> values) const override {
    reduce(Errand::kSumFloats, values, MPI_FLOAT, MPI_SUM);
  }
  void sum(std::span<double> values) const override {
    reduce(Errand::kSumDoubles, values, MPI_DOUBLE, MPI_SUM);
  }
  void maximize(std::span<float> values) const override {
    reduce(Errand::kMaximize, values, MPI_FLOAT, MPI_MAX);
  }
  void broadcast(std::span<std::byte> bytes) const override {
    meet({Errand::kBroadcast, std::ssize(bytes)});
    broadcast_from(0, bytes);
  }

  std::optional<Error> conclude(std::optional<Error> error) override {
    if (error) {
      const std::string message = error->what();
      call_roll({Errand::kFail, std::ssize(message), static_cast<int64_t>(error->kind())}, message);
    } else {
      call_roll({Errand::kFinish});
    }
    return failure_;
  }

 private:
  struct Answer {
    Errand errand;
    /// Of the values, or of the error's message.
    int64_t length = 0;
    int64_t error_kind = 0;

    bool operator==(const Answer&) const = default;
  };

  template <class T>
  void reduce(Errand errand, std::span<T> values, MPI_Datatype type, MPI_Op operation) const {
    meet({errand, std::ssize(values)});
    in_pieces(values, [&](T* piece, int count) {
      MPI_Allreduce(MPI_IN_PLACE, piece, count, type, operation, MPI_COMM_WORLD);
    });
  }

  /// Returns once all processes have come for the same exchange.
  void meet(const Answer& own) const {
    call_roll(own);
    if (failure_) throw Error(*failure_);
  }

  /// Sets `failure_`, alike on every process, unless all is well. There is no roll call after that.
  void call_roll(const Answer& own, std::string message = "") const {
    if (failure_) return;
    std::vector<Answer> answers(size_);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&own, sizeof own, MPI_BYTE, answers.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD,
                   &request);
    wait_quietly(request);

    const bool unanimous = std::ranges::count(answers, own) == size_;
    const auto failed = std::ranges::find(answers, Errand::kFail, &Answer::errand);
    if (failed != answers.end()) {
      const auto first = static_cast<int>(failed - answers.begin());
      message.resize(failed->length);
      broadcast_from(first, std::as_writable_bytes(std::span(message)));
      failure_.emplace(static_cast<ErrorKind>(failed->error_kind),
                       unanimous ? message : fmt::format("rank {}: {}", first, message));
    } else if (!unanimous) {
      failure_.emplace(ErrorKind::kBadInput,
                       "the processes took different steps; give each the same options and files");
    }
  }

  int rank_ = 0;
  int size_ = 1;
  int threads_ = 0;
  mutable std::optional<Error> failure_;
};

}  // namespace

std::unique_ptr<Launch> join_launch(std::vector<std::string>& /*warnings*/) {
  // With no launcher, MPI_Init would start a daemon of its own.
  if (!is_any_set({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"})) {
    return std::make_unique<Launch>();
  }
  return std::make_unique<MpiLaunch>();
}

}  // namespace bitfold::cli
