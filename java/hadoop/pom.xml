<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>shunt</groupId>
    <artifactId>shunt-parent</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>shunt-hadoop</artifactId>
  <description>Mounts any Hadoop FileSystem, such as HDFS or Alluxio</description>

  <dependencies>
    <dependency>
      <groupId>shunt</groupId>
      <artifactId>shunt</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-api</artifactId>
      <version>${hadoop.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>
</project>
