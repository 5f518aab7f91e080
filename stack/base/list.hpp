// Lists that hold objects in place, so that joining or leaving one never allocates.
#pragma once

#include <boost/intrusive/list.hpp>

namespace softrnic {

/// The base of an object that can be in a `List` with this tag. It leaves when it is destroyed.
template <typename Tag>
using Hook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename Member, typename Tag>
class List : public boost::intrusive::list<Member, boost::intrusive::base_hook<Hook<Tag>>,
                                           boost::intrusive::constant_time_size<false>> {
 public:
  /// Boost's own makes a second comparison.
  bool empty() const { return this->begin() == this->end(); }
};

}  // namespace softrnic
