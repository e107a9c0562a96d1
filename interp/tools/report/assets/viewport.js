// Which part of the scene is in sight. Dragging and the wheel move it; with Ctrl, the wheel zooms.

const MARGIN = 56;
const READABLE = 0.75;
const DRAG_THRESHOLD = 4;

class Viewport {
  offset = [0, 0];
  zoom = 1;

  constructor(element) {
    this.element = element;
    element.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => (this.anchor = this.pointOf(event)));
    element.addEventListener("pointermove", (event) => this.onMove(event));
  }

  get size() {
    return [this.element.clientWidth, this.element.clientHeight];
  }

  pointOf(event) {
    const { left, top } = this.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  onWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) this.zoomBy(2 ** (-dy / 300), this.pointOf(event));
    else this.moveBy([-dx, -dy]);
  }

  // Drag the scene. Capturing the pointer keeps the drag's end from counting as a click on a box.
  onMove(event) {
    if (!(event.buttons && this.anchor)) return;
    const point = this.pointOf(event);
    const step = point.map((x, axis) => x - this.anchor[axis]);
    const isDragging = this.element.hasPointerCapture(event.pointerId);
    if (!isDragging && Math.hypot(...step) < DRAG_THRESHOLD) return;
    this.element.setPointerCapture(event.pointerId);
    this.anchor = point;
    this.moveBy(step);
  }

  moveBy(step) {
    this.set(this.offset.map((x, axis) => x + step[axis]), this.zoom);
  }

  zoomBy(factor, around = this.size.map((x) => x / 2)) {
    const zoom = Math.min(3, Math.max(0.01, this.zoom * factor));
    this.set(around.map((x, axis) => x - ((x - this.offset[axis]) * zoom) / this.zoom), zoom);
  }

  // Put a box in the middle, or its top at the top if it is too tall at the `least` zoom.
  show({ corner, size }, least = 0) {
    const fitting = size.map((x, axis) => (this.size[axis] - 2 * MARGIN) / x);
    const zoom = Math.max(least, Math.min(1, ...fitting));
    const [x, y] = size.map((length, axis) => (this.size[axis] - length * zoom) / 2);
    this.set([x - corner[0] * zoom, Math.max(y, MARGIN) - corner[1] * zoom], zoom);
  }

  isInSight({ corner, size }) {
    return corner.every((x, axis) => {
      const start = this.offset[axis] + x * this.zoom;
      return start < this.size[axis] && start + size[axis] * this.zoom > 0;
    });
  }

  set(offset, zoom) {
    Object.assign(this, { offset, zoom });
    byId("scene").setAttribute("transform", `translate(${offset}) scale(${zoom})`);
  }
}

const viewport = new Viewport(byId("graph"));
