// `softrnic devices --dat-conf`: the registry in which uDAPL programs look up their devices.
#pragma once

namespace softrnic::cli {

void print_dat_conf();

}  // namespace softrnic::cli
