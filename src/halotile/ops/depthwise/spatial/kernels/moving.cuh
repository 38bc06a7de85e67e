// Moving a box between its array and shared memory, by the whole block.
//
// The box is cut into *slots*, which the threads take in turn. Finding a slot takes some 35 instructions, so each is
// several accesses: along the axis that the array's own order has slowest. A row's last vector is filled up with zeros.
#pragma once
#include "ops/depthwise/spatial/kernels/boxes.cuh"

namespace halotile {

struct Slot {
  int image, channel, plane, row, column;
};

template <typename T, Boundary BOUNDARY>
struct Mover {
  const Tiles& tiles;
  const Box& box;
  const Region& region;

  // Calls visit(slot, its offset in shared memory) for each of this thread's slots that the tile has.
  template <int CHANNELS, int HEIGHT, int WIDTH, typename Visit>
  HT_INLINE void for_each_slot(Visit visit) const {
    const int columns = round_up(region.count[COLUMNS], VECTOR<T>);
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < box.slots; number += blockDim.x) {
      unsigned rest = number;
      Slot slot;
      slot.channel = CHANNELS ? box.slot_channels.pop(rest) * CHANNELS : 0;
      slot.column = box.slot_columns.pop(rest) * WIDTH;
      slot.row = box.slot_rows.pop(rest) * HEIGHT;
      slot.plane = box.slot_planes.pop(rest);
      slot.image = rest;
      if (slot.channel < region.channels && slot.column < columns && slot.row < region.count[ROWS] &&
          slot.plane < region.count[PLANES] && slot.image < region.images) {
        visit(slot, box.at + slot.channel * box.channel_pitch + slot.image * box.image_pitch +
                        slot.plane * box.plane_pitch + slot.row * box.row_pitch + slot.column * int(sizeof(T)));
      }
    }
  }

  // Moves along an axis of the array, from its start to a position of the region.
  template <int AXIS, typename P>
  HT_INLINE P* along(P* pointer, int position) const {
    const int at = region.first[AXIS] + position * (AXIS == COLUMNS ? 1 : int(tiles.periods[AXIS].value));
    return advance(pointer, sample_position<BOUNDARY>(at, box.extents[AXIS]), box.bytes[AXIS]);
  }

  // The start of a slot's plane, in the region's first channel.
  template <typename P>
  HT_INLINE P* plane_of(P* array, const Slot& slot) const {
    const i64 offset = (region.image + slot.image) * box.image_bytes + region.channel * box.channel_bytes;
    return along<PLANES>((P*)((const char*)array + offset), slot.plane);
  }
};

// For any strides. A slot is WIDTH adjacent columns, of all the channels.
template <typename T, Boundary BOUNDARY, int WIDTH>
struct ByRows : Mover<T, BOUNDARY> {
  using Piece = Pack<T, WIDTH>;
  static constexpr bool IS_ASYNCHRONOUS = Piece::BYTES >= 4;  // No copy of two bytes is.
  static constexpr int AT_ONCE = 8;

  HT_INLINE void load(const T* array) const {
    const Region& region = this->region;
    this->template for_each_slot<0, 1, WIDTH>([&](const Slot& slot, int at) {
      const T* row = this->template along<ROWS>(this->plane_of(array, slot), slot.row);
      const int first = region.first[COLUMNS] + slot.column;
      if (BOUNDARY != Boundary::ZEROS && WIDTH > 1 && (first < 0 || first >= this->box.extents[COLUMNS])) {
#pragma unroll 1
        for (int i = 0; i < WIDTH; i++)
          load_through_registers<1>(true, at + i * sizeof(T), this->template along<COLUMNS>(row, slot.column + i));
        return;
      }
      const bool is_wanted = slot.column < region.count[COLUMNS];
      const T* source = is_wanted ? this->template along<COLUMNS>(row, slot.column) : row;
      if constexpr (IS_ASYNCHRONOUS) {
#pragma unroll 4
        for (int channel = 0; channel < region.channels; channel++) {
          copy_async_or_zeros<Piece::BYTES>(is_wanted, shared_at<T>(at), source);
          at += this->box.channel_pitch, source = next_channel(source);
        }
      } else {
        load_through_registers<WIDTH>(is_wanted, at, source);
      }
    });
  }

  HT_INLINE void store(T* array) const {
    const Region& region = this->region;
    this->template for_each_slot<0, 1, WIDTH>([&](const Slot& slot, int at) {
      if (slot.column >= region.count[COLUMNS]) return;
      T* row = this->template along<ROWS>(this->plane_of(array, slot), slot.row);
      T* target = this->template along<COLUMNS>(row, slot.column);
#pragma unroll 4
      for (int channel = 0; channel < region.channels; channel++) {
        Piece::load(shared_at<T>(at)).store_global(target);
        at += this->box.channel_pitch, target = next_channel(target);
      }
    });
  }

 private:
  template <typename P>
  HT_INLINE P* next_channel(P* pointer) const {
    return (P*)((const char*)pointer + this->box.channel_bytes);
  }

  template <int N>
  HT_INLINE void load_through_registers(bool is_wanted, int at, const T* source) const {
#pragma unroll 1
    for (int left = this->region.channels; left > 0; left -= AT_ONCE) {
      Pack<T, N> pieces[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++, source = next_channel(source))
        pieces[i] = is_wanted && i < left ? Pack<T, N>::load(source) : Pack<T, N>{};
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++, at += this->box.channel_pitch)
        if (i < left) pieces[i].store_shared(shared_at<T>(at));
    }
  }
};

// For channels last. A slot is CHANNELS adjacent channels, of HEIGHT rows and as many columns as fill a word. It is
// transposed in registers.
template <typename T, Boundary BOUNDARY, int CHANNELS, int HEIGHT>
struct ByChannels : Mover<T, BOUNDARY> {
  static constexpr int WIDTH = sizeof(T) == 2 ? 2 : 1;
  static constexpr bool IS_ASYNCHRONOUS = false;
  using Pixel = Pack<T, CHANNELS>;
  using Word = Pack<T, WIDTH>;

  HT_INLINE void load(const T* array) const {
    this->template for_each_slot<CHANNELS, HEIGHT, WIDTH>([&](const Slot& slot, int at) {
      Pixel pixels[HEIGHT][WIDTH] = {};
      for_each_pixel(array, slot, [&](int i, int j, const T* source) { pixels[i][j] = Pixel::load(source); });
#pragma unroll
      for (int i = 0; i < HEIGHT; i++) {
        if (slot.row + i >= this->region.count[ROWS]) break;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
          Word word{};
#pragma unroll
          for (int j = 0; j < WIDTH; j++) word.take(j, pixels[i][j], c);
          word.store_shared(word_at(at, i, c));
        }
      }
    });
  }

  HT_INLINE void store(T* array) const {
    this->template for_each_slot<CHANNELS, HEIGHT, WIDTH>([&](const Slot& slot, int at) {
      Pixel pixels[HEIGHT][WIDTH] = {};
#pragma unroll
      for (int i = 0; i < HEIGHT; i++) {
        if (slot.row + i >= this->region.count[ROWS]) break;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
          const Word word = Word::load(word_at(at, i, c));
#pragma unroll
          for (int j = 0; j < WIDTH; j++) pixels[i][j].take(c, word, j);
        }
      }
      for_each_pixel(array, slot, [&](int i, int j, T* target) { pixels[i][j].store_global(target); });
    });
  }

 private:
  HT_INLINE T* word_at(int at, int row, int channel) const {
    return shared_at<T>(at + row * this->box.row_pitch + channel * this->box.channel_pitch);
  }

  template <typename P, typename Visit>
  HT_INLINE void for_each_pixel(P* array, const Slot& slot, Visit visit) const {
    const Region& region = this->region;
    P* const plane = this->plane_of(array, slot) + slot.channel;
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      const bool is_needed = slot.column + j >= region.unneeded && slot.column + j < region.count[COLUMNS];
      P* const column = this->template along<COLUMNS>(plane, slot.column + j);
#pragma unroll
      for (int i = 0; i < HEIGHT; i++)
        if (is_needed && slot.row + i < region.count[ROWS])
          visit(i, j, this->template along<ROWS>(column, slot.row + i));
    }
  }
};

}  // namespace halotile
