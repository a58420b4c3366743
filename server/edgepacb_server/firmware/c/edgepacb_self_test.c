/* The self-test. On a computer: cc *.c -o self_test && ./self_test
 *
 * To run it on a board, define EDGEPACB_NO_MAIN and call edgepacb_self_test(). Nothing else needs this file.
 */

#include "edgepacb.h"
#include "edgepacb_known.h"

int edgepacb_self_test(void)
{
    static uint8_t packet[EDGEPACB_PACKET_BYTES];
    int wrong = 0;
    for (size_t n = 0; n < sizeof known_caps / sizeof *known_caps; n++) {
        size_t length = edgepacb_encode(known_frames[n], packet, known_caps[n]), same = 0;
        while (same < length && packet[same] == known_packets[n][same])
            same++;
        wrong += length != known_caps[n] || same < length;
    }
    return wrong;
}

#if !defined(ARDUINO) && !defined(EDGEPACB_NO_MAIN)
#include <stdio.h>

int main(void)
{
    int wrong = edgepacb_self_test();
    puts(wrong ? "FAILED: the packets are not the certified ones; check the compiler's floating-point options" : "ok");
    return wrong > 0;
}
#endif
