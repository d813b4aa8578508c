# Settings that train every network in about a second.
grid: {width: 8, depth: 1, training: {steps: 20, batch: 8, validate_every: 10}}
unet: {width: 8, solver_steps: 2, training: {steps: 20, batch: 8, validate_every: 10}}
vfnet: {code_size: 48, width: 16, points: 64, training: {steps: 20, batch: 8, validate_every: 10}}
logan: {thinning: 8, points: 512, loss_points: 64, training: {steps: 3, batch: 4}}
ddib: &ddib {width: 16, depth: 1, solver_steps: 5, training: {steps: 20, batch: 32, validate_every: 10}}
age: *ddib
plain_ddib: {width: 16, depth: 1, solver_steps: 10, training: {steps: 5, batch: 32}}
cyclegan: {width: 16, training: {steps: 5, batch: 16}}
classifier: {thinning: 8, points: 512, training: {steps: 3, batch: 4}}
