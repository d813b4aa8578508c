// Draws a tooth before and after, side by side on one canvas, through one camera.
"use strict";
globalThis.raydent ??= {};

raydent.Stage = (() => {
  const RAMP_PX = 2048;
  const NO_PLANE = [0, 0, 0, 1e6];
  // Camera steps per key press. An arrow key acts as a drag in its direction, with y downward.
  const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const ROTATION_STEP_RADIANS = Math.PI / 18;
  const PAN_STEP_PX = 20;
  const DOLLY_STEP = 0.8;

  // Normals may point in or out, so their outer products are blended, which have no sign.
  const VERTEX_SHADER = `
    attribute vec3 after, normalBefore, normalAfter;
    attribute float change, radius;
    uniform float morph, pixelsPerMm;
    uniform vec4 plane;
    varying vec3 viewPosition;
    varying mat3 normals;
    varying float changeMm, depthRadius, planeDistanceMm;

    void main() {
      vec3 first = normalMatrix * normalBefore, last = normalMatrix * normalAfter;
      normals = (1.0 - morph) * outerProduct(first, first) + morph * outerProduct(last, last);
      changeMm = morph * change;
      vec4 point = vec4(mix(position, after, morph), 1.0);
      planeDistanceMm = dot(plane, point);
      viewPosition = (modelViewMatrix * point).xyz;
      gl_Position = projectionMatrix * vec4(viewPosition, 1.0);
      #ifdef CLOUD
        gl_PointSize = 2.0 * radius * pixelsPerMm;
        depthRadius = -0.5 * projectionMatrix[2][2] * radius;
      #endif
    }`;

  const FRAGMENT_SHADER = `
    uniform sampler2D ramp;
    uniform float rampPerMm;
    varying vec3 viewPosition;
    varying mat3 normals;
    varying float changeMm, depthRadius, planeDistanceMm;

    void main() {
      #ifdef CLOUD
        vec3 normal = normalize(normals * vec3(0.001, 0.001, 1.0) + vec3(0.0, 0.0, 1e-6));
        // Turn the square sprite into a disc that lies in the surface.
        vec2 offset = (2.0 * gl_PointCoord - 1.0) * vec2(1.0, -1.0);
        float depthOffset = dot(normal.xy, offset) / max(normal.z, 0.3);
        if (length(vec3(offset, depthOffset)) > 1.0) discard;
        gl_FragDepth = gl_FragCoord.z + depthOffset * depthRadius;
      #else
        vec3 facet = normalize(cross(dFdx(viewPosition), dFdy(viewPosition)));
        vec3 normal = normalize(normals * facet + 1e-4 * facet);
      #endif
      float diffuse = 0.24 + 0.56 * max(dot(normal, vec3(-0.48, 0.6, 0.64)), 0.0) + 0.28 * abs(normal.z);
      float specular = 0.11 * pow(max(dot(normal, vec3(-0.265, 0.331, 0.906)), 0.0), 40.0);
      vec3 baseColor = texture2D(ramp, vec2(0.5 + changeMm * rampPerMm, 0.5)).rgb;
      baseColor *= 0.15 + 0.85 * smoothstep(0.03, 0.07, abs(planeDistanceMm));
      gl_FragColor = vec4(baseColor * diffuse + specular, 1.0);
    }`;

  /** `first` morphs into `last`; both have the same vertex count. */
  function createGeometry(first, last, change) {
    const geometry = new THREE.BufferGeometry();
    const setAttribute = (name, array, width) =>
      geometry.setAttribute(name, new THREE.BufferAttribute(array, width, array instanceof Int8Array));
    setAttribute("position", first.vertices, 3);
    setAttribute("after", last.vertices, 3);
    setAttribute("normalBefore", first.normals, 3);
    setAttribute("normalAfter", last.normals, 3);
    setAttribute("change", change ?? new Float32Array(first.vertices.length / 3), 1);
    if (first.faces) geometry.setIndex(new THREE.BufferAttribute(first.faces, 1));
    else setAttribute("radius", first.radii, 1);
    geometry.computeBoundingSphere();
    return geometry;
  }

  function createRampTexture(stops) {
    const canvas = Object.assign(document.createElement("canvas"), { width: RAMP_PX, height: 1 });
    const context = canvas.getContext("2d");
    const gradient = context.createLinearGradient(0, 0, RAMP_PX, 0);
    for (const { fraction, color } of stops) gradient.addColorStop(fraction, color);
    context.fillStyle = gradient;
    context.fillRect(0, 0, RAMP_PX, 1);
    return Object.assign(new THREE.CanvasTexture(canvas), {
      generateMipmaps: false,
      minFilter: THREE.LinearFilter,
    });
  }

  return class Stage {
    #renderer;
    #controls;
    #camera = new THREE.OrthographicCamera();
    #scene = new THREE.Scene();
    #uniforms = { morph: {}, plane: {}, pixelsPerMm: {}, ramp: {}, rampPerMm: {} };
    #materials;
    #limitMm = 1;
    #radiusMm = 1;
    #viewDirection = [0, 1, 0];
    #displayOptions = { morph: 1, colored: true, plane: null };

    /** Throws if the browser has no WebGL. */
    constructor(canvas) {
      // The buffer is kept so that the page prints, and the image can be saved.
      const options = { canvas, antialias: true, alpha: true, preserveDrawingBuffer: true };
      this.#renderer = new THREE.WebGLRenderer(options);
      const createMaterial = (defines) =>
        new THREE.ShaderMaterial({
          defines,
          uniforms: this.#uniforms,
          vertexShader: VERTEX_SHADER,
          fragmentShader: FRAGMENT_SHADER,
          side: THREE.DoubleSide,
        });
      this.#materials = { mesh: createMaterial({}), cloud: createMaterial({ CLOUD: 1 }) };
      this.#camera.up.set(0, 0, 1);
      this.#controls = new THREE.OrbitControls(this.#camera, canvas);
      Object.assign(this.#controls, { minZoom: 0.3, maxZoom: 20 });
      this.#controls.addEventListener("change", () => this.#draw());
      canvas.addEventListener("keydown", (event) => this.#handleKeyDown(event));
      canvas.addEventListener("webglcontextrestored", () => this.#draw());
      new ResizeObserver(() => this.#draw()).observe(canvas);
    }

    /** Each stop has a `color` and a `fraction`, 0 to 1, of the range from -limitMm to +limitMm. */
    setScale(stops, limitMm) {
      this.#uniforms.ramp.value?.dispose();
      this.#uniforms.ramp.value = createRampTexture(stops);
      this.#limitMm = limitMm;
    }

    /** Takes a decoded item of `build_viewer_data`. The view direction is preserved. */
    setTooth({ before, after, change, morphs }) {
      for (const { geometry } of this.#scene.children) geometry.dispose();
      const panels = [createGeometry(before, before), createGeometry(morphs ? before : after, after, change)];
      this.#scene.clear().add(
        ...panels.map((geometry) =>
          geometry.index
            ? new THREE.Mesh(geometry, this.#materials.mesh)
            : new THREE.Points(geometry, this.#materials.cloud),
        ),
      );
      // All crowns have the same field of view, so sizes are comparable. Only larger scans widen it.
      this.#radiusMm = Math.max(8.5, panels[0].boundingSphere.radius);
      this.#draw();
    }

    /** `morph`, from 0 to 1, and `colored` apply to the right-hand tooth. `plane` is traced on both. */
    setDisplayOptions(displayOptions) {
      this.#displayOptions = displayOptions;
      this.#draw();
    }

    setViewDirection(direction) {
      this.#viewDirection = direction;
      this.#controls.target.set(0, 0, 0);
      this.#camera.position.fromArray(direction).setLength(100);
      this.#camera.zoom = 1;
      this.#controls.update();
      this.#draw();
    }

    #handleKeyDown(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return; // Browser shortcuts, such as page zoom.
      const controls = this.#controls;
      if (Object.hasOwn(ARROW_DIRECTIONS, event.key)) {
        const [x, y] = ARROW_DIRECTIONS[event.key];
        if (event.shiftKey) controls.pan(x * PAN_STEP_PX, y * PAN_STEP_PX);
        else if (x) controls.rotateLeft(x * ROTATION_STEP_RADIANS);
        else controls.rotateUp(y * ROTATION_STEP_RADIANS);
      } else if (event.key === "+" || event.key === "=") controls.dollyIn(DOLLY_STEP);
      else if (event.key === "-") controls.dollyOut(DOLLY_STEP);
      else if (event.key === "Home") this.setViewDirection(this.#viewDirection);
      else return;
      event.preventDefault();
    }

    #draw() {
      const renderer = this.#renderer;
      const canvas = renderer.domElement;
      const panelWidth = Math.round((canvas.clientWidth * devicePixelRatio) / 2);
      const height = Math.round(canvas.clientHeight * devicePixelRatio);
      if (panelWidth === 0 || height === 0) return;
      if (canvas.width !== 2 * panelWidth || canvas.height !== height) renderer.setSize(2 * panelWidth, height, false);

      const radius = this.#radiusMm;
      const right = (radius * panelWidth) / height; // A short viewport makes each panel wider than it is high.
      const box = { left: -right, right, top: radius, bottom: -radius };
      Object.assign(this.#camera, box, { near: 100 - 4 * radius, far: 100 + 4 * radius });
      this.#camera.updateProjectionMatrix();
      this.#uniforms.pixelsPerMm.value = (height * this.#camera.zoom) / (2 * radius);
      this.#uniforms.rampPerMm.value = this.#displayOptions.colored ? 0.5 / this.#limitMm : 0;
      this.#uniforms.plane.value = this.#displayOptions.plane ?? NO_PLANE;
      renderer.setScissorTest(true);
      [0, this.#displayOptions.morph].forEach((morph, panel) => {
        this.#uniforms.morph.value = morph;
        this.#scene.children.forEach((tooth, index) => (tooth.visible = index === panel));
        renderer.setViewport(panel * panelWidth, 0, panelWidth, height);
        renderer.setScissor(panel * panelWidth, 0, panelWidth, height);
        renderer.render(this.#scene, this.#camera);
      });
    }
  };
})();
