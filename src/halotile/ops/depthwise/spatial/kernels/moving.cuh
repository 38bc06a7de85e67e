// Moving a box between its array and shared memory, by the whole block.
//
// The box is cut into *slots*, which the threads take in turn. Finding a slot takes some 30 instructions, so each is
// several accesses: along the axis that the array's own order has slowest. A row's last vector is filled up with zeros.
#pragma once
#include "ops/depthwise/spatial/kernels/boxes.cuh"

namespace halotile {

struct Slot {
  int image, channel, plane, row, column;
  int at;        // In shared memory.
  bool is_real;  // Whether this tile has it.
};

template <typename T, Boundary BOUNDARY, bool IS_FLAT>
struct Mover {
  const Tiles& tiles;
  const Box& box;
  const Region& region;

  // A slot has so many CHANNELS, or all of them for 0, and HEIGHT rows and WIDTH columns.
  template <int CHANNELS, int HEIGHT, int WIDTH>
  HT_INLINE Slot slot_of(unsigned number) const {
    Slot slot;
    slot.channel = CHANNELS ? box.slot_channels.pop(number) * CHANNELS : 0;
    slot.column = box.slot_columns.pop(number) * WIDTH;
    slot.row = box.slot_rows.pop(number) * HEIGHT;
    slot.plane = IS_FLAT ? 0 : box.slot_planes.pop(number);
    slot.image = number;
    slot.at = box.channel_at(slot.channel) + slot.image * box.image_pitch + slot.plane * box.plane_pitch +
              slot.row * box.row_pitch + slot.column * int(sizeof(T));
    slot.is_real = slot.channel < region.channels && slot.image < region.images && slot.plane < region.count[PLANES] &&
                   slot.row < region.count[ROWS] && slot.column < round_up(unsigned(region.count[COLUMNS]), VECTOR<T>);
    return slot;
  }

  // What `along` counts from, in the region's first image and channel.
  template <typename P>
  HT_INLINE P* origin_in(P* array) const {
    i64 offset = region.image * box.image_bytes + region.channel * box.channel_bytes;
#pragma unroll
    for (int axis = 0; axis < 3 && BOUNDARY == Boundary::ZEROS; axis++)
      offset += i64(region.first[axis]) * box.bytes[axis];
    return (P*)((const char*)array + offset);
  }

  // Moves along an axis, to a position of the region.
  template <int AXIS, typename P>
  HT_INLINE P* along(P* pointer, int position) const {
    if constexpr (BOUNDARY == Boundary::ZEROS) return advance(pointer, position, box.phase_bytes[AXIS]);
    const int at = region.first[AXIS] + position * int(tiles.periods[AXIS].value);
    return advance(pointer, sample_position<BOUNDARY>(at, box.extents[AXIS]), box.bytes[AXIS]);
  }

  template <typename P>
  HT_INLINE P* plane_of(P* origin, const Slot& slot) const {
    return along<PLANES>((P*)((const char*)origin + unsigned(slot.image) * box.image_bytes), slot.plane);
  }
};

// For any strides. A slot is WIDTH adjacent columns, of all the channels. They come in whole batches of AT_ONCE.
template <typename T, Boundary BOUNDARY, bool IS_FLAT, int WIDTH, int AT_ONCE>
struct ByRows : Mover<T, BOUNDARY, IS_FLAT> {
  using Piece = Pack<T, WIDTH>;
  static constexpr bool IS_ASYNCHRONOUS = Piece::BYTES >= 4;  // No copy of two bytes is.

  HT_INLINE void load(const T* array) const {
    if constexpr (IS_ASYNCHRONOUS) {
      copy_in(this->origin_in(array));
    } else {
      load_through_registers(this->origin_in(array));
    }
  }

  HT_INLINE void store(T* array) const {
    T* const origin = this->origin_in(array);
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < this->box.slots; number += blockDim.x) {
      const Slot slot = slot_of(number);
      if (!(slot.is_real && is_inside(slot))) continue;
      T* const first = this->template along<COLUMNS>(row_of(origin, slot), slot.column);
      for_each_channel(slot, first, [&](const T* own, T* target) { Piece::load(own).store_global(target); });
    }
  }

 private:
  HT_INLINE Slot slot_of(unsigned number) const {
    return Mover<T, BOUNDARY, IS_FLAT>::template slot_of<0, 1, WIDTH>(number);
  }
  HT_INLINE bool is_inside(const Slot& slot) const { return slot.column < this->region.count[COLUMNS]; }
  HT_INLINE T* staged(const Slot& slot, int channel) const {
    return shared_at<T>(slot.at + channel * this->box.channel_pitch);
  }

  template <typename P>
  HT_INLINE P* row_of(P* origin, const Slot& slot) const {
    return this->template along<ROWS>(this->plane_of(origin, slot), slot.row);
  }

  // Calls visit(the slot's place in shared memory, `pointer` in that channel).
  template <typename P, typename Visit>
  HT_INLINE void for_each_channel(const Slot& slot, P* pointer, Visit visit) const {
#pragma unroll 1
    for (int first = 0; first < this->region.channels; first += AT_ONCE) {
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++, pointer = stepped(pointer, this->box.channel_bytes))
        visit(staged(slot, first + i), pointer);
    }
  }

  HT_INLINE void copy_in(const T* origin) const {
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < this->box.slots; number += blockDim.x) {
      const Slot slot = slot_of(number);
      if (!slot.is_real) continue;
      const T* const row = row_of(origin, slot);
      const unsigned column = this->region.first[COLUMNS] + slot.column;
      if (BOUNDARY != Boundary::ZEROS && WIDTH > 1 && column >= this->box.extents[COLUMNS]) {
        for_each_channel(slot, row, [&](T* own, const T* source) {
#pragma unroll
          for (int i = 0; i < WIDTH; i++) own[i] = *this->template along<COLUMNS>(source, slot.column + i);
        });
        continue;
      }
      const T* const first = this->template along<COLUMNS>(row, is_inside(slot) ? slot.column : 0);
      for_each_channel(slot, first, [&](T* own, const T* source) {
        copy_async_or_zeros<Piece::BYTES>(is_inside(slot), own, source);
      });
    }
  }

  // Several slots at a time, so that enough is on its way.
  HT_INLINE void load_through_registers(const T* origin) const {
    constexpr int SLOTS = min_of(32 / AT_ONCE, 8);
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < this->box.slots; number += SLOTS * blockDim.x) {
#pragma unroll 1
      for (int channel = 0; channel < this->region.channels; channel += AT_ONCE) {
        Piece pieces[SLOTS][AT_ONCE];
        Slot slots[SLOTS];
#pragma unroll
        for (int s = 0; s < SLOTS; s++) {
          const Slot& slot = slots[s] = slot_of(number + s * blockDim.x);
          const T* source = this->template along<COLUMNS>(row_of(origin, slot), slot.column);
          source = stepped(source, channel * this->box.channel_bytes);
#pragma unroll
          for (int i = 0; i < AT_ONCE; i++, source = stepped(source, this->box.channel_bytes))
            pieces[s][i] = Piece::load_global_if(slot.is_real && is_inside(slot), source);
        }
#pragma unroll
        for (int s = 0; s < SLOTS; s++) {
#pragma unroll
          for (int i = 0; i < AT_ONCE; i++)
            pieces[s][i].store_shared_if(slots[s].is_real, staged(slots[s], channel + i), 0);
        }
      }
    }
  }
};

// For channels last. A slot is CHANNELS adjacent channels, of HEIGHT rows and as many columns as fill a word. It is
// transposed in registers.
template <typename T, Boundary BOUNDARY, bool IS_FLAT, int CHANNELS, int HEIGHT>
struct ByChannels : Mover<T, BOUNDARY, IS_FLAT> {
  static constexpr int WIDTH = sizeof(T) == 2 ? 2 : 1;
  using Pixel = Pack<T, CHANNELS>;
  using Word = Pack<T, WIDTH>;

  HT_INLINE void load(const T* array) const {
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < this->box.slots; number += blockDim.x) {
      const Slot slot = slot_of(number);
      if (!slot.is_real) continue;
      Pixel pixels[HEIGHT][WIDTH];
      for_each_pixel(array, slot, [&](bool exists, int i, int j, const T* source) {
        pixels[i][j] = Pixel::load_global_if(exists, source);
      });
#pragma unroll
      for (int i = 0; i < HEIGHT; i++) {
        if (i >= rows_of(slot)) break;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
          Word word{};
#pragma unroll
          for (int j = 0; j < WIDTH; j++) word.take(j, pixels[i][j], c);
          word.store_shared(staged(slot, i, c));
        }
      }
    }
  }

  HT_INLINE void store(T* array) const {
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < this->box.slots; number += blockDim.x) {
      const Slot slot = slot_of(number);
      if (!slot.is_real) continue;
      Word words[CHANNELS];
      for_each_pixel(array, slot, [&](bool exists, int i, int j, T* target) {
        Pixel pixel{};
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
          if (j == 0) words[c] = Word::load(staged(slot, min(i, rows_of(slot) - 1), c));
          pixel.take(c, words[c], j);
        }
        pixel.store_global_if(exists, target);
      });
    }
  }

 private:
  HT_INLINE T* staged(const Slot& slot, int row, int channel) const {
    return shared_at<T>(slot.at + row * this->box.row_pitch + channel * this->box.channel_pitch);
  }

  HT_INLINE Slot slot_of(unsigned number) const {
    return Mover<T, BOUNDARY, IS_FLAT>::template slot_of<CHANNELS, HEIGHT, WIDTH>(number);
  }

  // From its first to the region's last.
  HT_INLINE int rows_of(const Slot& slot) const { return this->region.count[ROWS] - slot.row; }

  // Calls visit(whether the pixel is needed, row, column, its place in the array).
  template <typename P, typename Visit>
  HT_INLINE void for_each_pixel(P* array, const Slot& slot, Visit visit) const {
    const Region& region = this->region;
    P* const plane = this->plane_of(this->origin_in(array), slot) + slot.channel;
    P* columns[WIDTH];
    int rows[WIDTH];
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      columns[j] = this->template along<COLUMNS>(plane, slot.column + j);
      rows[j] = slot.column + j >= region.unneeded && slot.column + j < region.count[COLUMNS] ? rows_of(slot) : 0;
    }
#pragma unroll
    for (int i = 0; i < HEIGHT; i++) {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) visit(i < rows[j], i, j, this->template along<ROWS>(columns[j], slot.row + i));
    }
  }
};

}  // namespace halotile
