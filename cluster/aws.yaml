AWSTemplateFormatVersion: "2010-09-09"
Description: The persistent resources that raydent's cluster.yaml requires.

Parameters:
  SshFrom:
    Description: The CIDR range that may connect to the cluster by SSH, such as 203.0.113.7/32.
    Type: String
    AllowedPattern: (\d{1,3}\.){3}\d{1,3}/([89]|[12]\d|3[0-2])
  Image:
    Description: A machine image with Docker and NVIDIA driver 580 or later. Each deployment pins its id.
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
  BucketParameter:
    Type: AWS::SSM::Parameter
    Properties: {Name: /raydent/bucket, Type: String, Value: {"Fn::Sub": "s3://${Bucket}"}}
  ImageParameter:
    Type: AWS::SSM::Parameter
    Properties: {Name: /raydent/image, Type: String, DataType: "aws:ec2:image", Value: {Ref: Image}}

  Firewall: # In the default VPC.
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupName: raydent
      GroupDescription: SSH from one range, and anything between the cluster's machines
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}
  WithinCluster:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {"Fn::GetAtt": [Firewall, GroupId]}
      SourceSecurityGroupId: {"Fn::GetAtt": [Firewall, GroupId]}
      IpProtocol: "-1"

  BucketPolicy: # For the head.
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${Bucket}"}, {"Fn::Sub": "arn:aws:s3:::${Bucket}/*"}]
  WorkerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow # No s3:prefix condition: HeadBucket, and a 404 for a missing key, need it.
            Action: ["s3:ListBucket"]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${Bucket}"}]
          - Effect: Allow # Checkpoints, finished stages and the copy of the dataset.
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${Bucket}/checkpoints/*"}]
          - Effect: Allow # Serve replicas download their model: model/, model-2/, models/...
            Action: ["s3:GetObject"]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${Bucket}/model*"}]
          - Effect: Allow # The inputs of `prepare` and `translate`: scans/, scans-2/...
            Action: ["s3:GetObject"]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${Bucket}/scans*"}]
          - Effect: Allow # The outputs of `translate`. Only the head deletes.
            Action: ["s3:GetObject", "s3:PutObject"]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${Bucket}/translated*"}]
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [{Ref: WorkerPolicy}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [{Ref: BucketPolicy}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*", "ec2:RunInstances", "ec2:CreateTags"]
                Resource: "*"
              - Effect: Allow
                Action: ec2:TerminateInstances
                Resource: "*"
                Condition: {StringLike: {"ec2:ResourceTag/ray-cluster-name": "raydent*"}}
              - Effect: Allow
                Action: iam:PassRole
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
              - Effect: Allow # An account's first spot request creates this role.
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
              - Effect: Allow
                Action: ["ssm:GetParameter", "ssm:GetParameters"]
                Resource: {"Fn::Sub": "arn:aws:ssm:${AWS::Region}:${AWS::AccountId}:parameter/raydent/*"}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raydent-head, Roles: [{Ref: HeadRole}]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raydent-worker, Roles: [{Ref: WorkerRole}]}

Outputs:
  Bucket:
    Value: {"Fn::Sub": "s3://${Bucket}"}
