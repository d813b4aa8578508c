#!/bin/sh
# Rebuild three.min.js: the parts of three.js that stage.js uses, as one classic script, because
# a page opened from a file cannot load modules. Needs Node.js 26 and npm. Run it after changing a
# version or the exports below, and commit the result.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

npm install --prefix . --no-save --no-package-lock --no-audit --no-fund --ignore-scripts \
  three@0.188.0 esbuild@0.28.2
cat > entry.js <<'JS'
export {
  BufferAttribute, BufferGeometry, CanvasTexture, DoubleSide, LinearFilter, Mesh,
  OrthographicCamera, Points, Scene, ShaderMaterial, WebGLRenderer,
} from "three";
export { OrbitControls } from "three/addons/controls/OrbitControls.js";
JS

# Every page carries a copy of the bundle, so the bundle carries the licence.
cp node_modules/three/LICENSE "$here/LICENSE"
node_modules/.bin/esbuild entry.js --bundle --minify --format=iife --global-name=THREE \
  --legal-comments=none --banner:js="/* three.js. $(cat "$here/LICENSE") */" \
  --outfile="$here/three.min.js"
