// Hides our system calls from the thread that happens to make them.
#pragma once

#include <pthread.h>

#include <cerrno>

namespace softrnic {

/// Hardware verbs are no cancellation points and leave `errno` alone, and so does this scope. It
/// costs two atomic instructions, so the data path opens one only around system calls.
class Uninterrupted {
 public:
  explicit Uninterrupted(bool is_needed = true) : is_needed_(is_needed) {
    if (!is_needed_) return;
    saved_errno_ = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation_);
  }
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted() {
    if (!is_needed_) return;
    pthread_setcancelstate(cancellation_, nullptr);
    errno = saved_errno_;
  }

 private:
  bool is_needed_;
  int saved_errno_ = 0;
  int cancellation_ = 0;
};

}  // namespace softrnic
