#pragma once

#include <string>
#include <vector>

#include "job/spec.hpp"
#include "plan/gpus.hpp"

namespace launch::plan {

/// Which of a job's GPUs each rank uses, and which it sees.
class GpuAssignment {
 public:
  /// For `ranks` ranks that see the same GPUs. Throws Error if the options cannot be met.
  GpuAssignment(const job::PlacementSpec& spec, VisibleGpus visible, int ranks);

  /// The job's GPUs, after --gpus.
  const std::vector<Device>& devices() const { return devices_; }

  /// The position in `devices` of a rank's first GPU, which may be past the end.
  int first_of(int rank) const { return rank * per_rank_; }

  /// A rank's own GPUs, as its visibility variable names them.
  std::vector<std::string> names_of(int rank) const;
  std::vector<int> cpus_near(int rank) const;
  Environment variables_of(int rank) const;

  std::vector<std::string> reasons() const;
  std::vector<std::string> warnings() const;

 private:
  std::vector<Device> own(int rank) const;
  std::vector<std::string> names(const std::vector<Device>& devices) const;

  VisibleGpus visible_;
  std::vector<Device> devices_;
  int ranks_;
  int per_rank_;
  bool isolated_;
  bool narrowed_;
  bool by_uuid_;
};

}  // namespace launch::plan
