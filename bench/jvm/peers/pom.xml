<?xml version="1.0" encoding="UTF-8"?>
<!-- Only fetches the peers. The benchmark compiles their servers itself, since jfuse needs JDK 22. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>shunt</groupId>
  <artifactId>shunt-bench-peers</artifactId>
  <version>0.1.0</version>

  <dependencies>
    <dependency>
      <groupId>org.cryptomator</groupId>
      <artifactId>jfuse</artifactId>
      <version>0.7.3</version>
    </dependency>
    <dependency>
      <groupId>com.github.serceman</groupId>
      <artifactId>jnr-fuse</artifactId>
      <version>0.5.8</version>
    </dependency>
    <dependency>
      <groupId>org.alluxio</groupId>
      <artifactId>alluxio-integration-jnifuse-fs</artifactId>
      <version>2.9.6</version>
    </dependency>
    <dependency>
      <groupId>org.alluxio</groupId>
      <artifactId>alluxio-integration-jnifuse-native</artifactId>
      <version>2.9.6</version>
    </dependency>
  </dependencies>
</project>
