// Samples a frame, encodes it and sends its packet. Copy the exported folder into Arduino's `libraries` first.
// Fill in the three functions at the top with your own sensor and radio.

#include <edgepacb.h>

const unsigned long SAMPLES_A_SECOND = 360; // as in the calibration's frames

// It must give the units and the offset that the calibration's frames had.
edgepacb_sample readSample(int channel) { return analogRead(A0 + channel); }

// The most that one uplink may carry now. On LoRaWAN, ask the radio's library: it changes with the data rate.
size_t payloadLimit() { return 222; }

// Hand the packet to the radio, on the port that the server's --fport names. This only prints it.
void sendUplink(const uint8_t *packet, size_t length) {
  for (size_t i = 0; i < length; i++) {
    Serial.print(packet[i] >> 4, HEX);
    Serial.print(packet[i] & 15, HEX);
  }
  Serial.println();
}

edgepacb_sample frame[EDGEPACB_SAMPLES];
uint8_t packet[EDGEPACB_PACKET_BYTES];

void setup() {
  Serial.begin(115200);
  while (edgepacb_self_test() != 0) {
    Serial.println("edgepacb's self-test failed");
    delay(1000);
  }
}

void loop() {
  unsigned long began = micros();
  for (unsigned long i = 0; i < EDGEPACB_SAMPLES / EDGEPACB_CHANNELS; i++) {
    while (micros() - began < i * 1000000ULL / SAMPLES_A_SECOND) {
    }
    for (int channel = 0; channel < EDGEPACB_CHANNELS; channel++) {
      frame[i * EDGEPACB_CHANNELS + channel] = readSample(channel);
    }
  }
  size_t length = edgepacb_encode(frame, packet, payloadLimit());
  if (length > 0) {
    sendUplink(packet, length);
  }
  delay(60000); // keep within your region's duty cycle
}
