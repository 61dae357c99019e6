// Panning and zooming the graph, by mouse, wheel, touch and buttons.

import { clamp } from "./colour.js";

const DRAG = 4,
  MARGIN = 16;

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  /** Whether the last press moved the view, and so was no click. */
  wasDragged = false;
  #pointers = new Map();

  constructor(frame, scene) {
    Object.assign(this, { frame, scene });
    frame.onpointerdown = (event) => {
      this.wasDragged = false;
      this.#pointers.set(event.pointerId, this.#within(event));
    };
    frame.onpointermove = (event) => this.#drag(event);
    for (const name of ["pointerup", "pointercancel"]) {
      addEventListener(name, (event) => this.#pointers.delete(event.pointerId));
    }
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  get size() {
    const { width, height } = this.frame.getBoundingClientRect();
    return [width, height];
  }

  #within({ clientX, clientY }) {
    const { left, top } = this.frame.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #drag(event) {
    const from = this.#pointers.get(event.pointerId),
      to = this.#within(event);
    if (!from || (!this.wasDragged && Math.hypot(to[0] - from[0], to[1] - from[1]) < DRAG)) return;
    this.wasDragged = true;
    this.frame.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, to);
    const other = [...this.#pointers.values()].find((point) => point !== to);
    const distance = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
    if (other) this.zoom(distance(to) / distance(from), other);
    else this.pan(to[0] - from[0], to[1] - from[1]);
  }

  /** The wheel scrolls the page until the graph has been clicked. With Ctrl, as in a pinch, it zooms. */
  #wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      this.zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 120), this.#within(event));
    } else if (document.activeElement === this.frame) {
      this.pan(-event.deltaX, -event.deltaY);
    } else return;
    event.preventDefault();
  }

  pan(right, down) {
    this.x += right;
    this.y += down;
    this.scene.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  zoom(factor, [x, y] = this.size.map((extent) => extent / 2)) {
    const change = clamp(this.scale * factor, 0.02, 3) / this.scale;
    this.scale *= change;
    this.pan((x - this.x) * (change - 1) * -1, (y - this.y) * (change - 1) * -1);
  }

  /** Shows all of `area`, or as much around `focus` as fits at the `smallest` scale. */
  fit(area, smallest = 0.02, focus = area) {
    const [width, height] = this.size;
    const fitting = Math.min((width - MARGIN) / area.width, (height - 2 * MARGIN) / area.height);
    this.scale = clamp(fitting, smallest, 1);
    const offset = (room, start, extent) => {
      const centred = (box) => room / 2 - (box[start] + box[extent] / 2) * this.scale;
      const spare = Math.max(area[extent] * this.scale + MARGIN - room, 0) / 2;
      return clamp(centred(focus), centred(area) - spare, centred(area) + spare);
    };
    this.pan(offset(width, "x", "width") - this.x, offset(height, "y", "height") - this.y);
  }

  sees({ x, y, width, height }) {
    const [right, bottom] = this.size;
    const left = this.x + x * this.scale,
      top = this.y + y * this.scale;
    return left >= 0 && top >= 0 && left + width * this.scale <= right && top + height * this.scale <= bottom;
  }
}
