// A second copy of the library, which a plugin might bring along, hands every call to the first.

#include "witness.h"

#define SECOND(name) ((__typeof__(name))symbol("./copy/libgputap.so", #name))

int main(void) {
    static struct witness seen;
    GputapHandle listener = LISTEN(&seen, GPUTAP_SOURCES_REPORTED);
    CHECK(SECOND(gputapReportLaunch) != gputapReportLaunch);

    uint64_t id;
    OK(SECOND(gputapReportLaunch)(NEW(GputapLaunch, .kernel_name = "k"), NULL));
    OK(SECOND(gputapReportWaitBegin)(NEW(GputapWait), &id));
    OK(gputapReportComplete(id, 0));
    OK(SECOND(gputapUnregisterTraceListener)(listener));
    HEARD(seen.journal, "launch wait_begin wait_complete destroy");

    FAILS(INVALID_STATE, SECOND(gputapPopRange)(), "no range is open");
    CONTAINS(SECOND(gputapLastError)(), "no range is open");
}
