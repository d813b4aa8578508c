// Intersects a tooth with a vertical plane, and draws the outlines before and after on a 1 mm grid.
"use strict";

raydent.Section = (() => {
  const SLAB_HALF_WIDTH_MM = 0.12; // A cloud has no faces, so its outline is the points within this distance.

  function createSvgElement(tag, attributes, text = "") {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    return node;
  }

  /** Returns the vertices' maximum distance from the z axis, and their range of z. */
  function computeExtent(...surfaces) {
    let [radius, top, bottom] = [0, -Infinity, Infinity];
    for (const { vertices } of surfaces) {
      for (let i = 0; i < vertices.length; i += 3) {
        radius = Math.max(radius, Math.hypot(vertices[i], vertices[i + 1]));
        top = Math.max(top, vertices[i + 2]);
        bottom = Math.min(bottom, vertices[i + 2]);
      }
    }
    return { radius, top, bottom };
  }

  /** Returns an SVG path in mm: x is along the plane, and y is the negated height. */
  function buildOutlinePath(vertices, faces, [nx, ny, , offset]) {
    const getPlaneDistance = (v) => nx * vertices[3 * v] + ny * vertices[3 * v + 1] + offset;
    const projectVertex = (v) => [nx * vertices[3 * v + 1] - ny * vertices[3 * v], -vertices[3 * v + 2]];
    let path = "";
    if (!faces) {
      for (let v = 0; v < vertices.length / 3; v++) {
        if (Math.abs(getPlaneDistance(v)) < SLAB_HALF_WIDTH_MM) path += `M${projectVertex(v)}h0`;
      }
      return path;
    }
    for (let face = 0; face < faces.length; face += 3) {
      let command = "M"; // A triangle has two edges that cross the plane, or none.
      for (let corner = 0; corner < 3; corner++) {
        const a = faces[face + corner];
        const b = faces[face + ((corner + 1) % 3)];
        if (getPlaneDistance(a) < 0 === getPlaneDistance(b) < 0) continue;
        const fraction = getPlaneDistance(a) / (getPlaneDistance(a) - getPlaneDistance(b));
        const end = projectVertex(b);
        path += command + projectVertex(a).map((start, axis) => (start + fraction * (end[axis] - start)).toFixed(4));
        command = "L";
      }
    }
    return path;
  }

  function buildGridPath(left, top, width, height) {
    let path = "";
    for (let x = 0; x <= width; x++) path += `M${left + x},${top}v${height}`;
    for (let y = 0; y <= height; y++) path += `M${left},${top + y}h${width}`;
    return path;
  }

  return class Section {
    #svg;

    constructor(svg) {
      this.#svg = svg;
    }

    /**
     * The plane is rotated by `degrees` about the z axis, and shifted by `offsetFraction`, from -1 to 1,
     * of the tooth's radius. Returns it as [a, b, c, d], where ax + by + cz + d = 0.
     */
    draw({ before, after, morphs }, { degrees, offsetFraction, morph, captions }) {
      const { radius, top, bottom } = computeExtent(before, after);
      const angle = ((degrees - 90) * Math.PI) / 180;
      const plane = [Math.cos(angle), Math.sin(angle), 0, -offsetFraction * radius];
      const afterVertices = morphs
        ? before.vertices.map((start, i) => start + morph * (after.vertices[i] - start))
        : after.vertices;

      const [left, upper] = [-Math.ceil(radius), -Math.ceil(top + 0.2)];
      const [width, height] = [-2 * left, Math.ceil(0.2 - bottom) - upper];
      const fontSize = width / 36;
      const baselineY = upper + height + 1.5 * fontSize;
      const createText = (x, anchor, className, label) =>
        createSvgElement(
          "text",
          { x, y: baselineY, "font-size": fontSize, "text-anchor": anchor, class: className },
          label,
        );
      this.#svg.setAttribute("viewBox", `${left - 0.1} ${upper - 0.1} ${width + 0.2} ${height + 2 * fontSize}`);
      this.#svg.replaceChildren(
        createSvgElement("path", { class: "grid", d: buildGridPath(left, upper, width, height) }),
        createSvgElement("path", { class: "before", d: buildOutlinePath(before.vertices, before.faces, plane) }),
        createSvgElement("path", { class: "after", d: buildOutlinePath(afterVertices, after.faces, plane) }),
        createSvgElement("path", { class: "scale", d: `M${left},${baselineY - fontSize / 3}h1` }),
        createText(left + 1 + fontSize / 2, "start", "", "1 mm"),
        createText(-fontSize, "end", "before", `\u2014 ${captions[0]}`),
        createText(0, "start", "after", `\u2014 ${captions[1]}`),
      );
      return plane;
    }
  };
})();
