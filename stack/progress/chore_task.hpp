// Adds chores to a task: things that wait for the program, rather than for a packet.
#pragma once

#include <algorithm>

#include "stack/base/list.hpp"
#include "stack/progress/task.hpp"

namespace softrnic::progress {

/// It ends when it unlinks itself or is destroyed.
class Chore : public Hook<Chore> {
 public:
  virtual void attend(Time now) = 0;

 protected:
  ~Chore() = default;
};

class ChoreTask final : public Task {
 public:
  explicit ChoreTask(Task& inner) : inner_(inner) {}

  /// It is attended to once in each `kInterval`.
  void add(Chore& chore) { chores_.push_back(chore); }

  size_t receive(Time now) override { return inner_.receive(now); }
  void release_held() override { inner_.release_held(); }
  int descriptor() const override { return inner_.descriptor(); }

  size_t transmit(Time now) override {
    if (!chores_.empty() && now >= next_round_) {
      next_round_ = now + kInterval;
      for (auto next = chores_.begin(); next != chores_.end();) (next++)->attend(now);
    }
    return inner_.transmit(now);
  }

  Time next_deadline() const override {
    return std::min(inner_.next_deadline(), chores_.empty() ? kNever : next_round_);
  }

 private:
  static constexpr Duration kInterval = 1ms;

  Task& inner_;
  List<Chore, Chore> chores_;
  Time next_round_;
};

}  // namespace softrnic::progress
