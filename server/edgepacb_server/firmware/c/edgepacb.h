/* edgepacb's encoder: one frame in, one packet out. It uses no heap and no library. */

#ifndef EDGEPACB_H
#define EDGEPACB_H

#include <stddef.h>

#include "edgepacb_policy.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Write a frame's packet, and give its length: EDGEPACB_PACKET_BYTES, or `cap` if that is less.
 *
 * `frame` is EDGEPACB_SAMPLES values of edgepacb_sample, with the channels interleaved, in the calibration's units.
 * A packet that `cap` has shortened is still answered, but its answer is not certified.
 *
 * The length is 0 if `cap` is below 4, or if a sample is NaN, infinite or of a size beyond 10^-270 to 10^270.
 * The encoder works in static memory, so two calls must not overlap.
 */
size_t edgepacb_encode(const void *frame, uint8_t *packet, size_t cap);

/* Encode known frames, and give the number of packets that differ from the reference encoder's. It should be 0. */
int edgepacb_self_test(void);

#ifdef __cplusplus
}
#endif

#endif
