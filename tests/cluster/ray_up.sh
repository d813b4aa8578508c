#!/bin/bash
# `ray up`, a training job and `ray down`, on a head reached through a private sshd.
# test_ray_up.py runs it in its temporary directory, inside new network, mount and process namespaces:
# `ray stop` kills every visible Ray process.
set -euo pipefail
[ "$$" = 1 ]
ip link set lo up
# root gets the test's home directory. Nothing outside the mount namespace changes.
echo "root:x:0:0::$PWD/head:/bin/bash" | cat - <(grep -v ^root: /etc/passwd) > passwd
mount --bind passwd /etc/passwd
mount -t tmpfs none /run
mkdir /run/sshd
for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
"$(command -v sshd)" -f /dev/null -h "$PWD/host_key" -o ListenAddress=127.0.0.1 \
    -o "AuthorizedKeysFile=$PWD/user_key.pub" -o StrictModes=no -o PasswordAuthentication=no

# The head's setup command reads the bucket's location from SSM.
python -m moto.server --port 9000 2> moto.log &
python -c "import boto3, botocore.config, sys
config = botocore.config.Config(retries={'mode': 'standard', 'max_attempts': 20})
boto3.client('ssm', config=config).put_parameter(Name='/raydent/bucket', Value=sys.argv[1], Type='String')
" "$PWD/bucket"

ray up --yes --no-config-cache cluster.yaml
run_on_head() { ray exec --no-config-cache cluster.yaml "$1"; }
run_on_head 'for _ in {1..600}; do curl -sf $MLFLOW_TRACKING_URI/health && break; sleep 0.5; done'
run_on_head "raydent train $1 --config $2 --out \$RAYDENT_BUCKET/model --workers 2" | tee train.log
run_on_head "ray job submit -- sh -c 'printenv RAYDENT_BUCKET > $PWD/job_bucket'"
curl -s -o /dev/null -w '%{http_code}' http://127.0.0.1:8265/api/jobs/ > status_without_token
run_on_head "ray list jobs --format json > $PWD/jobs.json"
for _ in {1..600}; do grep -qas FINISHED <(python -c "import sqlite3
print(sqlite3.connect('bucket/mlflow/mlflow.db').execute('select status from runs').fetchall())" \
    2> /dev/null) && break; sleep 1; done
ray down --yes cluster.yaml
