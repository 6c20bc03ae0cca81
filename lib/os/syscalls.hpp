#pragma once

/// System calls newer than the oldest C library that we build on. Each has one number on x86-64,
/// Arm and POWER, and every caller has a way for kernels that lack it.
namespace launch::os {

constexpr long kPidfdSendSignal = 424;
constexpr long kPidfdOpen = 434;
constexpr long kCloseRange = 436;
constexpr unsigned kCloseRangeCloexec = 4;

}  // namespace launch::os
